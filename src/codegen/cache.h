#pragma once

#include <unordered_map>

#include "codegen/codegen.h"
#include "codegen/disk_cache.h"
#include "codegen/structure.h"

namespace headrace::codegen {

struct CacheOptions {
  Isa isa = capped_isa();
  std::string folder;  ///< Of the disk cache; empty for none.
  int64_t memory_bytes = 64 << 20;
  int64_t disk_bytes = 256 << 20;
};

/// Machine code by kernel structure. Past its limit it forgets the code that was asked for longest
/// ago, which is freed when its last Code goes.
class KernelCache {
 public:
  explicit KernelCache(const CacheOptions& options);

  /// As codegen::compile, which calls this on the process's cache.
  std::vector<Code> compile(std::span<const tile::Kernel* const> kernels, Reuse reuse,
                            Workers& workers);

 private:
  struct Variant;
  using VariantPtr = std::shared_ptr<Variant>;
  struct Request;

  VariantPtr choose(const Request& request, Reuse reuse);
  Code build(const Request& request);
  void evict();

  CacheOptions options_;
  DiskCache disk_;
  // These are guarded by Locks::cache.
  std::unordered_map<std::string, std::vector<VariantPtr>> by_structure_;
  int64_t bytes_ = 0;
  int64_t clock_ = 0;  ///< Counts calls of `compile`.
};

}  // namespace headrace::codegen
