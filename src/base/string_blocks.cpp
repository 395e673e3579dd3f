#include "base/string_blocks.h"

#include <bit>
#include <span>
#include <string>

#include "base/memory.h"
#include "base/shape.h"
#include "base/spares.h"

namespace headrace {
namespace {

constexpr int64_t kFewestKept = 1 << 9;
constexpr int64_t kMostKept = 1 << 20;
/// The allocation of a longer string is a small part of the work on it.
constexpr size_t kLongestKept = 512;

class StringBlock {
 public:
  explicit StringBlock(int64_t count)
      : memory_(allocate(count * sizeof(std::string))),
        strings_(static_cast<std::string*>(memory_.get()), count) {
    std::ranges::uninitialized_value_construct(strings_);
  }
  StringBlock(const StringBlock&) = delete;
  StringBlock& operator=(const StringBlock&) = delete;
  ~StringBlock() { std::ranges::destroy(strings_); }

  std::span<std::string> strings() const { return strings_; }

  /// Empties the strings, and counts the memory that they still hold.
  void reset() {
    const size_t inline_room = std::string().capacity();
    size_t total = strings_.size_bytes();
    for (std::string& text : strings_) {
      const size_t room = text.capacity();
      text.clear();
      if (room > kLongestKept) {
        text.shrink_to_fit();
      } else if (room > inline_room) {
        total += room;
      }
    }
    bytes = total;
  }

  size_t bytes = 0;

 private:
  std::shared_ptr<void> memory_;
  std::span<std::string> strings_;
};

constinit Spares<StringBlock> spares;

}  // namespace

std::shared_ptr<void> allocate_strings(int64_t count) {
  if (count < kFewestKept || count > kMostKept) {
    const auto block = std::make_shared<StringBlock>(count);
    return {block, block->strings().data()};
  }
  std::unique_ptr<StringBlock> spare = spares.take([count](const StringBlock& block) {
    return std::ssize(block.strings()) >= count && std::ssize(block.strings()) <= count * 3 / 2;
  });
  // A count that depends on data seldom repeats exactly, so a new block has a little to spare.
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count)) / 16);
  StringBlock* block = spare ? spare.release() : new StringBlock(round_up(count, step));
  return {block->strings().data(), [block](void*) {
            block->reset();
            spares.give(std::unique_ptr<StringBlock>(block));
          }};
}

void release_spare_strings() { spares.clear(); }

}  // namespace headrace
