#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

namespace headrace::runtime {

/// Keeps the arenas of finished calls for the next ones, so that a call allocates nothing. All of a
/// model's plans share one. Lock-free, and so safe across `fork`.
class ArenaCache {
 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

 public:
  /// Memory aligned to 64 bytes, which goes back to the cache when the lease ends.
  class Lease {
   public:
    Lease(ArenaCache& cache, size_t bytes);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();
    char* data() const { return static_cast<char*>(block_->memory.get()); }

   private:
    ArenaCache& cache_;
    std::unique_ptr<Block> block_;
  };

  ArenaCache() = default;
  ArenaCache(const ArenaCache&) = delete;
  ArenaCache& operator=(const ArenaCache&) = delete;
  ~ArenaCache();

 private:
  std::array<std::atomic<Block*>, 64> idle_{};
};

/// The calling thread's memory for a kernel's scratch tiles, valid until its next request.
void* thread_scratch(size_t bytes);

}  // namespace headrace::runtime
