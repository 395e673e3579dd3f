#pragma once

#include <span>
#include <string>
#include <string_view>

#include "hotspots/recording.h"

// What headrace knows of other programs' code: threading runtimes, loaders and interpreters.
namespace headrace::hotspots {

/// A C++ name without its result, parameters and template arguments.
std::string short_name(std::string_view signature);
bool is_tensorflow(std::string_view path);

/// A function of the file at `path`.
Function native_function(const std::string& symbol, std::string_view path);
/// A function that a perf map names.
Function generated_function(const std::string& name);

/// The traits of the functions on a stack, innermost first.
using StackTraits = std::span<const Traits>;

struct Verdict {
  Activity activity = Activity::Compute;
  Runtime spinner = Runtime::None;
};

/// `at_pause` says that the thread had just run the processor's spin-loop hint.
Verdict classify(StackTraits stack, bool in_kernel, bool at_pause);

/// What its stacks have shown a thread to be.
class ThreadRole {
 public:
  void observe(StackTraits stack, bool whole);
  Runtime runtime() const { return owner_.runtime; }
  /// `name` is the thread's own, for those that no known runtime started.
  std::string pool_name(std::string_view name) const;

 private:
  Traits owner_;
  bool certain_ = false;
  bool executor_ = false;
};

}  // namespace headrace::hotspots
