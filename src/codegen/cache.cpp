#include "codegen/cache.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/cache_folder.h"
#include "base/compile_progress.h"
#include "base/dump.h"
#include "base/error.h"
#include "base/termination.h"
#include "codegen/generate.h"
#include "codegen/loader.h"
#include "codegen/locks.h"

namespace headrace::codegen {

/// One compilation of a structure.
struct KernelCache::Variant {
  Fixed fixed;
  // Guarded by Locks::cache.
  int64_t created = 0;
  int64_t used = 0;
  int64_t bytes = 0;  ///< Its share of KernelCache::bytes_; 0 until it is built.

  std::mutex building;  ///< Taken under Locks::building.
  std::shared_ptr<const LoadedCode> code;
  std::atomic<bool> is_built = false;
};

struct KernelCache::Request {
  const tile::Kernel* kernel;
  std::string structure;
  Fixed wanted;
  VariantPtr variant;
};

namespace {

using Clock = std::chrono::steady_clock;

constexpr double kCyclesPerCompilation = 1e7;

int64_t count_fixed(const Fixed& fixed) {
  return std::count_if(fixed.begin(), fixed.end(), [](const auto& x) { return x.has_value(); });
}

/// The settings on which `a` and `b` agree.
Fixed common(Fixed a, const Fixed& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) a[i].reset();
  }
  return a;
}

bool fits(const Fixed& compiled, const Fixed& wanted) {
  for (size_t i = 0; i < compiled.size(); ++i) {
    if (compiled[i] && compiled[i] != wanted[i]) return false;
  }
  return true;
}

void dump(const tile::Kernel& kernel, const Fixed& fixed, Isa isa, std::string_view identity) {
  const std::string stem =
      fmt::format("kernel-{:.80}-{:08x}", kernel.name, static_cast<uint32_t>(hash_bytes(identity)));
  write_dump(stem + ".tile", tile::to_text(kernel));
  const Listing listing = generate_listing(kernel, fixed, isa);
  write_dump(stem + ".ll", listing.llvm_ir);
  write_dump(stem + ".s", listing.assembly);
  write_dump(stem + ".o", listing.object);
}

}  // namespace

KernelCache::KernelCache(const CacheOptions& options)
    : options_(options), disk_(options.folder, options.disk_bytes) {
  HR_ASSERT(can_run(options.isa));
}

KernelCache::VariantPtr KernelCache::choose(const Request& request, Reuse reuse) {
  std::vector<VariantPtr>& variants = by_structure_[request.structure];
  VariantPtr best;
  for (const VariantPtr& variant : variants) {
    const bool usable = reuse == Reuse::Exact ? variant->fixed == request.wanted
                                              : fits(variant->fixed, request.wanted);
    if (usable && (!best || count_fixed(variant->fixed) > count_fixed(best->fixed))) best = variant;
  }
  if (!best) {
    best = std::make_shared<Variant>();
    best->fixed = request.wanted;
    best->created = clock_;
    int64_t most_shared = -1;
    for (const VariantPtr& variant : variants) {
      // Kernels of one program differ by layer, which says nothing of what varies between calls.
      if (reuse == Reuse::Exact || variant->created == clock_) continue;
      Fixed shared = common(request.wanted, variant->fixed);
      if (const int64_t count = count_fixed(shared); count > most_shared) {
        most_shared = count;
        best->fixed = std::move(shared);
      }
    }
    variants.push_back(best);
  }
  best->used = clock_;
  return best;
}

Code KernelCache::build(const Request& request) {
  const Clock::time_point start = Clock::now();
  Variant& variant = *request.variant;
  bool cache_hit = true;
  if (!variant.is_built) {
    const std::shared_lock no_fork(locks().building);
    const std::lock_guard lock(variant.building);
    if (!variant.is_built) {
      const std::string identity = identity_of(request.structure, variant.fixed, options_.isa);
      std::optional<std::string> object = disk_.find(identity);
      cache_hit = object.has_value();
      if (!object) object = generate_object(*request.kernel, variant.fixed, options_.isa);
      variant.code = std::make_shared<LoadedCode>(*object, request.kernel->name);
      if (const TerminationDelay whole_file; !cache_hit) disk_.insert(identity, *object);

      const std::lock_guard accounts(locks().cache);
      variant.bytes = static_cast<int64_t>(variant.code->bytes() + identity.size());
      bytes_ += variant.bytes;
      variant.is_built = true;
    }
  }
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  return {variant.code->entry(), variant.code, cache_hit, elapsed.count()};
}

void KernelCache::evict() {
  if (bytes_ <= options_.memory_bytes) return;
  std::vector<std::pair<int64_t, int64_t>> ages;
  for (const auto& [structure, variants] : by_structure_) {
    for (const VariantPtr& variant : variants) ages.emplace_back(variant->used, variant->bytes);
  }
  std::sort(ages.begin(), ages.end());
  int64_t last_evicted = -1;
  int64_t left = bytes_;
  for (const auto& [used, bytes] : ages) {
    if (left <= options_.memory_bytes / 4 * 3) break;
    left -= bytes;
    last_evicted = used;
  }
  for (auto& [structure, variants] : by_structure_) {
    std::erase_if(variants, [&](const VariantPtr& variant) {
      const bool awaited = variant->bytes == 0 && variant.use_count() > 1;
      if (variant->used > last_evicted || awaited) return false;
      bytes_ -= variant->bytes;
      return true;
    });
  }
  std::erase_if(by_structure_, [](const auto& entry) { return entry.second.empty(); });
}

std::vector<Code> KernelCache::compile(std::span<const tile::Kernel* const> kernels, Reuse reuse,
                                       Workers& workers) {
  std::vector<Request> requests;
  requests.reserve(kernels.size());
  for (const tile::Kernel* kernel : kernels) {
    requests.push_back({kernel, structure_of(*kernel), fix_all(*kernel), nullptr});
  }
  std::vector<size_t> distinct;  // The first request for each variant.
  {
    const std::lock_guard lock(locks().cache);
    ++clock_;
    std::unordered_map<const Variant*, size_t> seen;
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].variant = choose(requests[i], reuse);
      if (seen.emplace(requests[i].variant.get(), i).second) distinct.push_back(i);
    }
  }

  // Threads take the missing kernels one at a time, largest first, so that they end together.
  std::vector<size_t> missing = distinct;
  std::erase_if(missing, [&](size_t i) { return requests[i].variant->is_built.load(); });
  std::sort(missing.begin(), missing.end(), [&](size_t a, size_t b) {
    return kernels[a]->insts.size() > kernels[b]->insts.size();
  });
  std::vector<Code> codes(kernels.size());
  std::atomic<size_t> next = 0;
  CompileProgress::expect_kernels(std::ssize(missing));
  workers.parallel_for(std::ssize(missing), kCyclesPerCompilation, [&](int64_t, int64_t) {
    for (size_t i = next++; i < missing.size(); i = next++) {
      workers.poll();
      codes[missing[i]] = build(requests[missing[i]]);
      CompileProgress::finish_kernel();
    }
  });
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i].fn == nullptr) codes[i] = build(requests[i]);
  }

  if (!dump_folder().empty()) {
    const std::shared_lock no_fork(locks().building);
    for (size_t i : distinct) {
      const Fixed& fixed = requests[i].variant->fixed;
      dump(*kernels[i], fixed, options_.isa,
           identity_of(requests[i].structure, fixed, options_.isa));
    }
  }
  const std::lock_guard lock(locks().cache);
  evict();
  return codes;
}

std::vector<Code> compile(std::span<const tile::Kernel* const> kernels, Reuse reuse,
                          Workers& workers) {
  // Never destroyed: other threads may still be compiling while the process exits.
  static auto* const cache = new KernelCache({.folder = default_cache_folder()});
  return cache->compile(kernels, reuse, workers);
}

}  // namespace headrace::codegen
