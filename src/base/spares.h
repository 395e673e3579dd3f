#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

namespace headrace {

/// Freed blocks that wait for the next call, up to 64 MB of them. A `Block` has a member `bytes`,
/// and releases its memory when it is deleted. There is no lock, so a fork can come at any time.
template <class Block>
class Spares {
 public:
  /// A block for which `fits(block)` holds, or null.
  template <class Fits>
  std::unique_ptr<Block> take(const Fits& fits) {
    for (std::atomic<Block*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      std::unique_ptr<Block> block = replace(slot, nullptr);
      if (block && fits(*block)) return block;
      replace(slot, std::move(block));
    }
    return nullptr;
  }

  /// Keeps `block`, if need be in place of others.
  void give(std::unique_ptr<Block> block) {
    if (block->bytes > kMostBytes) return;
    for (size_t i = 0; i < kSlots && bytes_ + block->bytes > kMostBytes; ++i)
      replace(next_victim(), nullptr);
    for (std::atomic<Block*>& slot : slots_) {
      if (block && slot.load(std::memory_order_relaxed) == nullptr)
        block = replace(slot, std::move(block));
    }
    if (block) replace(next_victim(), std::move(block));
  }

  void clear() {
    for (std::atomic<Block*>& slot : slots_) replace(slot, nullptr);
  }

 private:
  static constexpr size_t kSlots = 16;
  static constexpr size_t kMostBytes = size_t{64} << 20;

  std::atomic<Block*>& next_victim() { return slots_[turn_++ % kSlots]; }

  std::unique_ptr<Block> replace(std::atomic<Block*>& slot, std::unique_ptr<Block> block) {
    if (block) bytes_ += block->bytes;
    block.reset(slot.exchange(block.release()));
    if (block) bytes_ -= block->bytes;
    return block;
  }

  std::array<std::atomic<Block*>, kSlots> slots_{};
  std::atomic<size_t> bytes_{0};
  std::atomic<size_t> turn_{0};
};

}  // namespace headrace
