#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>

#include "runtime/retention.h"

namespace headrace::runtime {

/// Keeps the arenas of finished calls for the next ones, so that a call allocates nothing. All of a
/// model's plans share one. Lock-free, and so safe across `fork`. A large arena goes back to the
/// system once calls need far less: see Retention.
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
    size_t needed_;
    std::unique_ptr<Block> block_;
  };

  ArenaCache() = default;
  ArenaCache(const ArenaCache&) = delete;
  ArenaCache& operator=(const ArenaCache&) = delete;
  ~ArenaCache();

 private:
  void keep(std::unique_ptr<Block> block);
  /// Frees the idle blocks that this use shows to be too large.
  void note_use(size_t needed);

  Retention retention_;
  std::array<std::atomic<Block*>, 64> idle_{};
};

/// Memory for a kernel's scratch tiles. A thread may have only one at a time.
///
/// Each thread keeps a small block. A large one comes from a cache that the process shares, since a
/// worker that small calls never wake could not give its own back.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : data_(bytes > 0 ? take(bytes) : nullptr) {}
  void* data() const { return data_; }

 private:
  void* take(size_t bytes);

  std::optional<ArenaCache::Lease> large_;
  void* data_;
};

}  // namespace headrace::runtime
