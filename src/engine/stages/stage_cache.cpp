#include "engine/stages/stage_cache.h"

#include <algorithm>
#include <bit>

#include "base/elements.h"
#include "base/hash.h"

namespace headrace::engine {
namespace {

constexpr size_t kMaxSeen = 1 << 14;

using Use = lower::BlockProgress::Use;

uint64_t hash_of(const StageInput& input) {
  const lower::BlockProgress& progress = **input.progress;
  auto hash = static_cast<uint64_t>(std::bit_cast<uintptr_t>(&progress));
  for (size_t i = 0; i < progress.carried.size(); ++i) {
    if (progress.carried[i] == Use::Constant) hash = hash_mix(hash, content_hash(input.given[i]));
  }
  return hash;
}

bool assumptions_hold(const lower::Stage& stage, Transaction& variables) {
  return std::ranges::all_of(stage.assumptions, [&](const lower::Stage::Assumption& assumption) {
    const Tensor& value = variables.value_of(*assumption.variable);
    return assumption.shape ? value.defined() && value.dtype() == assumption.dtype &&
                                  value.shape() == *assumption.shape
                            : !value.defined();
  });
}

}  // namespace

StageCache::Family::Family(const StageInput& input)
    : progress(*input.progress),
      group_sizes(input.group_sizes.begin(), input.group_sizes.end()),
      parallelism(input.parallelism),
      pattern(*progress, input.given, *input.declared) {
  for (size_t i = 0; i < input.given.size(); ++i) {
    const Tensor& tensor = input.given[i];
    forms.push_back({tensor.dtype(), tensor.rank(),
                     progress->use_of(i) == Use::Data ? Tensor() : tensor.clone()});
  }
}

bool StageCache::Family::matches(const StageInput& input) const {
  if (progress != *input.progress || parallelism != input.parallelism ||
      forms.size() != input.given.size() || !std::ranges::equal(group_sizes, input.group_sizes))
    return false;
  for (size_t i = 0; i < forms.size(); ++i) {
    const Tensor& tensor = input.given[i];
    const Form& form = forms[i];
    if (tensor.dtype() != form.dtype || tensor.rank() != form.rank) return false;
    if (!form.first.defined()) continue;
    const bool fits = progress->use_of(i) == Use::Sizes ? tensor.shape() == form.first.shape()
                                                        : identical(tensor, form.first);
    if (!fits) return false;
  }
  return true;
}

StageCache::Family* StageCache::family_of(const StageInput& input, uint64_t hash) {
  for (auto it = families_.find(hash); it != families_.end() && it->first == hash; ++it) {
    if (it->second.matches(input)) return &it->second;
  }
  return nullptr;
}

StageCache::Family& StageCache::family_for(const StageInput& input) {
  const uint64_t hash = hash_of(input);
  Family* found = family_of(input, hash);
  return found != nullptr ? *found : families_.emplace(hash, Family(input))->second;
}

CompiledStagePtr StageCache::find(const StageInput& input, Transaction& variables) {
  const uint64_t hash = hash_of(input);
  // Looking at a variable may wait for its lock, so it is done outside the cache's.
  for (size_t next = 0;;) {
    CompiledStagePtr candidate;
    {
      const std::lock_guard lock(mutex_);
      Family* family = family_of(input, hash);
      if (family == nullptr) return nullptr;
      const SizeClass size_class = family->pattern.class_of(input.sizes);
      while (next < family->variants.size() && !candidate) {
        Variant& variant = family->variants[next++];
        if (variant.stage->size_class != size_class ||
            !variant.stage->condition.admits(input.sizes))
          continue;
        variant.last_use = ++clock_;
        candidate = variant.stage;
      }
    }
    if (!candidate ||
        (assumptions_hold(candidate->stage, variables) && candidate->weights.admit(variables)))
      return candidate;
  }
}

SizePattern StageCache::pattern_for(const StageInput& input) {
  const std::lock_guard lock(mutex_);
  // A family whose builds all fail gets no variant, so eviction would never reach it.
  if (families_.size() > 2 * capacity())
    std::erase_if(families_, [](const auto& entry) { return entry.second.variants.empty(); });
  return family_for(input).pattern;
}

void StageCache::add(const StageInput& input, CompiledStagePtr stage) {
  // These are destroyed after the lock is released.
  CompiledStagePtr evicted;
  decltype(families_)::node_type emptied;
  const std::lock_guard lock(mutex_);
  family_for(input).variants.push_back({std::move(stage), ++clock_});
  if (++stages_ <= capacity()) return;
  auto owner = families_.end();
  std::vector<Variant>::iterator oldest;
  for (auto it = families_.begin(); it != families_.end(); ++it) {
    std::vector<Variant>& variants = it->second.variants;
    const auto own = std::ranges::min_element(variants, {}, &Variant::last_use);
    if (own == variants.end() || (owner != families_.end() && oldest->last_use < own->last_use))
      continue;
    owner = it;
    oldest = own;
  }
  evicted = std::move(oldest->stage);
  owner->second.variants.erase(oldest);
  if (owner->second.variants.empty()) emptied = families_.extract(owner);
  --stages_;
}

lower::ProgressPtr StageCache::interned(const lower::ProgressPtr& progress) {
  const std::lock_guard lock(mutex_);
  std::erase_if(progresses_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const lower::BlockProgress>& known = progresses_[progress->key];
  if (lower::ProgressPtr existing = known.lock()) return existing;
  known = progress;
  return progress;
}

int StageCache::count_build(const StageInput& input) {
  const lower::BlockProgress& progress = **input.progress;
  const std::lock_guard lock(mutex_);
  if (seen_.size() >= kMaxSeen) seen_.clear();
  return seen_[{progress.block, progress.done, input.parallelism}]++;
}

StageCache::Turn::Turn(StageCache& cache, const StageInput& input, bool may_wait) {
  const lower::BlockProgress* progress = input.progress->get();
  const uint64_t hash = hash_mix(hash_of(input), input.sizes);
  const std::lock_guard lock(cache.mutex_);
  std::erase_if(cache.pending_, [](const Pending& pending) { return pending.build.expired(); });
  // The first build folds and packs the weights, which the builds for other shapes then share.
  const bool is_first = std::ranges::none_of(cache.families_, [&](const auto& entry) {
    return entry.second.progress.get() == progress && !entry.second.variants.empty();
  });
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
