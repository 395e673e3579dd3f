#include "runtime/arena.h"

#include "base/memory.h"

namespace headrace::runtime {

ArenaCache::Lease::Lease(ArenaCache& cache, size_t bytes) : cache_(cache) {
  for (std::atomic<Block*>& slot : cache.idle_) {
    if (slot.load(std::memory_order_relaxed) != nullptr) block_.reset(slot.exchange(nullptr));
    if (block_) break;
  }
  if (block_ && block_->bytes >= bytes) return;
  block_.reset();
  block_ = std::make_unique<Block>(Block{allocate(bytes), bytes});
}

ArenaCache::Lease::~Lease() {
  Block* block = block_.release();
  for (std::atomic<Block*>& slot : cache_.idle_) {
    Block* vacant = nullptr;
    if (slot.compare_exchange_strong(vacant, block)) return;
  }
  delete block;
}

ArenaCache::~ArenaCache() {
  for (std::atomic<Block*>& slot : idle_) delete slot.load();
}

void* thread_scratch(size_t bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local size_t capacity = 0;
  if (guard_mode() != Guard::None) {
    memory = allocate_guarded((bytes + kAlignment - 1) / kAlignment * kAlignment, guard_mode());
    capacity = 0;
  } else if (bytes > capacity) {
    memory = allocate(bytes);
    capacity = bytes;
  }
  return memory.get();
}

}  // namespace headrace::runtime
