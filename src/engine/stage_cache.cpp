#include "engine/stage_cache.h"

#include <algorithm>
#include <bit>

#include "base/elements.h"
#include "base/hash.h"

namespace headrace::engine {
namespace {

constexpr size_t kMaxSeen = 1 << 14;

// The carried tensors' types are part of the progress.
std::span<const Tensor> open_tensors(const StageInput& input) {
  return input.given.subspan((*input.progress)->num_carried);
}

uint64_t hash_of(const StageInput& input) {
  auto hash = static_cast<uint64_t>(std::bit_cast<uintptr_t>(input.progress->get()));
  for (int index : (*input.progress)->demanded) {
    hash = hash_mix(hash, content_hash(input.given[index]));
  }
  for (const Tensor& tensor : open_tensors(input)) hash = hash_mix(hash, tensor.shape());
  return hash;
}

bool has_type(const Tensor& tensor, const ir::Type& type) {
  return tensor.dtype() == type.dtype && tensor.shape() == type.shape;
}

bool assumptions_hold(const lower::Stage& stage, Transaction& variables) {
  return std::ranges::all_of(stage.assumptions, [&](const lower::Stage::Assumption& assumption) {
    const Tensor& value = variables.value_of(*assumption.variable);
    return assumption.type ? value.defined() && has_type(value, *assumption.type)
                           : !value.defined();
  });
}

}  // namespace

bool StageCache::Entry::matches(const StageInput& input) const {
  const auto is_given = [&](const Tensor& value, int index) {
    return identical(value, input.given[index]);
  };
  return progress == *input.progress && parallelism == input.parallelism &&
         std::ranges::equal(open_tensors(input), types, has_type) &&
         std::ranges::equal(group_sizes, input.group_sizes) &&
         std::ranges::equal(demanded, progress->demanded, is_given);
}

CompiledStagePtr StageCache::find(const StageInput& input, Transaction& variables) {
  const uint64_t hash = hash_of(input);
  // Looking at a variable may wait for its lock, so it is done outside the cache's.
  for (int skipped = 0;; ++skipped) {
    CompiledStagePtr candidate;
    {
      const std::lock_guard lock(mutex_);
      int matched = 0;
      for (auto it = entries_.find(hash); it != entries_.end() && it->first == hash; ++it) {
        if (!it->second.matches(input) || matched++ < skipped) continue;
        it->second.last_use = ++clock_;
        candidate = it->second.stage;
        break;
      }
    }
    if (!candidate || assumptions_hold(candidate->stage, variables)) return candidate;
  }
}

void StageCache::add(const StageInput& input, CompiledStagePtr stage) {
  Entry entry{.progress = *input.progress,
              .group_sizes = {input.group_sizes.begin(), input.group_sizes.end()},
              .parallelism = input.parallelism,
              .stage = std::move(stage)};
  for (int index : entry.progress->demanded) entry.demanded.push_back(input.given[index].clone());
  for (const Tensor& tensor : open_tensors(input)) {
    entry.types.push_back({tensor.dtype(), tensor.shape()});
  }
  decltype(entries_)::node_type evicted;
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= kCapacity) {
    evicted = entries_.extract(std::ranges::min_element(
        entries_, {}, [](const auto& other) { return other.second.last_use; }));
  }
  entry.last_use = ++clock_;
  entries_.emplace(hash_of(input), std::move(entry));
}

lower::ProgressPtr StageCache::interned(const lower::ProgressPtr& progress) {
  const std::lock_guard lock(mutex_);
  std::erase_if(progresses_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const lower::Progress>& known = progresses_[progress->key];
  if (lower::ProgressPtr existing = known.lock()) return existing;
  known = progress;
  return progress;
}

bool StageCache::has_seen(const StageInput& input) {
  const lower::Progress& progress = **input.progress;
  const std::lock_guard lock(mutex_);
  if (seen_.size() >= kMaxSeen) seen_.clear();
  return !seen_.emplace(progress.block, progress.done, input.parallelism).second;
}

StageCache::Turn::Turn(StageCache& cache, const StageInput& input, bool may_wait) {
  const lower::Progress* progress = input.progress->get();
  const uint64_t hash = hash_of(input);
  const std::lock_guard lock(cache.mutex_);
  std::erase_if(cache.pending_, [](const Pending& pending) { return pending.build.expired(); });
  // The first build folds and packs the weights, which the builds for other shapes then share.
  const bool is_first = std::ranges::none_of(
      cache.entries_, [&](const auto& entry) { return entry.second.progress.get() == progress; });
  for (const Pending& pending : cache.pending_) {
    if (!may_wait || pending.progress != progress || !(is_first || pending.hash == hash)) continue;
    build_ = pending.build.lock();
    if (build_ && build_->is_worth_awaiting()) return;
  }
  build_ = std::make_shared<PendingBuild>();
  cache.pending_.push_back({progress, hash, build_});
  is_own_ = true;
}

StageCache::Turn::~Turn() {
  if (is_own_) build_->finish();
}

bool StageCache::Turn::awaited_another(Workers& workers) const {
  if (!is_own_) build_->await(workers);
  return !is_own_;
}

}  // namespace headrace::engine
