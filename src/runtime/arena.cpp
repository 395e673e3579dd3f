#include "runtime/arena.h"

#include <algorithm>

#include "base/heap.h"
#include "base/memory.h"

namespace headrace::runtime {
namespace {

constexpr size_t kMostSpare = size_t{32} << 20;

/// It is never destroyed, because other threads may be in calls while the process exits.
ArenaCache& large_scratch() {
  static ArenaCache& cache = *new ArenaCache;
  return cache;
}

}  // namespace

ArenaCache::Lease::Lease(ArenaCache& cache, size_t bytes) : cache_(cache), needed_(bytes) {
  for (std::atomic<Block*>& slot : cache.idle_) {
    if (slot.load(std::memory_order_relaxed) != nullptr) block_.reset(slot.exchange(nullptr));
    if (block_) break;
  }
  if (block_ && block_->bytes >= bytes) return;
  // Requests that keep growing would otherwise fault in a whole new block each. Pages that no call
  // touches cost nothing.
  const size_t room = block_ ? bytes + std::min(bytes / 2, kMostSpare) : bytes;
  block_.reset();
  block_ = std::make_unique<Block>(Block{allocate(room), room});
}

ArenaCache::Lease::~Lease() {
  cache_.keep(std::move(block_));
  if (cache_.retention_.has_large_block()) cache_.note_use(needed_);
  // Calls that need no large scratch never come to its cache, so they are counted here.
  ArenaCache& scratch = large_scratch();
  if (scratch.retention_.has_large_block() && &scratch != &cache_) scratch.note_use(0);
}

void ArenaCache::keep(std::unique_ptr<Block> block) {
  const size_t bytes = block->bytes;
  Block* const kept = block.release();
  for (std::atomic<Block*>& slot : idle_) {
    Block* vacant = nullptr;
    if (!slot.compare_exchange_strong(vacant, kept)) continue;
    if (bytes > Retention::kAlwaysKept) retention_.note_block(bytes);
    return;
  }
  delete kept;
}

// Every slot is looked at, since calls that come one at a time never reach the later ones.
void ArenaCache::note_use(size_t needed) {
  const size_t limit = retention_.note_use(needed, coarse_time());
  if (limit == 0) return;
  // The request that needed these blocks may also have left much behind in small pieces.
  const MemoryReturner returner;
  for (std::atomic<Block*>& slot : idle_) {
    std::unique_ptr<Block> block(slot.exchange(nullptr));
    if (block && block->bytes <= limit) keep(std::move(block));
  }
}

ArenaCache::~ArenaCache() {
  for (std::atomic<Block*>& slot : idle_) delete slot.load();
}

void* Scratch::take(size_t bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local size_t capacity = 0;
  if (guard_mode() != Guard::None) {
    memory = allocate_guarded((bytes + kAlignment - 1) / kAlignment * kAlignment, guard_mode());
    capacity = 0;
  } else if (bytes > Retention::kAlwaysKept) {
    return large_.emplace(large_scratch(), bytes).data();
  } else if (bytes > capacity) {
    memory = allocate(bytes);
    capacity = bytes;
  }
  return memory.get();
}

}  // namespace headrace::runtime
