#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "hotspots/address_space.h"
#include "hotspots/recording.h"

namespace headrace::hotspots {

/// Numbers the functions that stacks pass through, and sums the stacks into a tree of bounded size.
class CallTree {
 public:
  static constexpr size_t kMostNodes = 250'000;
  explicit CallTree(Recording& recording);

  uint32_t function_at(const Location& location, const AddressSpace& space);
  /// A frame that stands for no code: a process, or "[kernel]".
  uint32_t label(const std::string& name, std::string_view library);
  /// `stack` is innermost first. Once the tree is full, a new stack keeps only its two ends.
  void add(std::span<const uint32_t> stack, double seconds);

 private:
  template <class Make>
  uint32_t named(const std::string& key, const Make& make);
  uint32_t add_function(Function function);
  uint32_t child(uint32_t parent, uint32_t function, size_t limit);

  Recording& recording_;
  std::unordered_map<std::string, uint32_t> named_;
  std::unordered_map<uint64_t, uint32_t> children_;
  std::vector<int64_t> last_stack_;  ///< By function, so that recursion counts once in a total.
  int64_t stacks_ = 0;
};

}  // namespace headrace::hotspots
