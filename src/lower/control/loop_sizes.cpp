#include "lower/control/loop_sizes.h"

#include <algorithm>

namespace headrace::lower {

void LoopSizes::start_pass() {
  for (Free& size : free_) size.next.reset();
  first_new_ = free_.size();
}

Extents LoopSizes::assumed(size_t state, Extents initial) const {
  for (size_t a = 0; a < initial.size(); ++a) {
    const auto found = changing_.find({state, a});
    if (found == changing_.end()) continue;
    const Axis& axis = found->second;
    initial[a] = axis.free >= 0 ? free_[axis.free].symbol : initial[a] + axis.step * trips_;
  }
  return initial;
}

int LoopSizes::add_free(const Extent& first, int64_t least) {
  free_.push_back({symbols_->found(definition_, least), first});
  return static_cast<int>(free_.size()) - 1;
}

// An axis that leaves its symbol joins those that left theirs in this pass with the same first and
// next values.
bool LoopSizes::confirm_free(Axis& axis, const Extent& next) {
  const Free old = free_[axis.free];
  const int64_t least = always_at_most(1, old.symbol) && always_at_most(1, next) ? 1 : 0;
  const bool is_assumed = axis.free < static_cast<int>(first_new_);
  if (is_assumed && least == old.symbol.least() && old.next.value_or(next).is(next)) {
    free_[axis.free].next = next;
    return true;
  }
  const auto peer = std::find_if(
      free_.begin() + static_cast<ptrdiff_t>(first_new_), free_.end(), [&](const Free& size) {
        return size.first.is(old.first) && size.next && size.next->is(next);
      });
  axis.free =
      peer != free_.end() ? static_cast<int>(peer - free_.begin()) : add_free(old.first, least);
  free_[axis.free].next = next;
  return false;
}

bool LoopSizes::confirm(size_t state, const Extents& initial, const Extents& current,
                        const Extents& next) {
  bool holds = true;
  for (size_t a = 0; a < initial.size(); ++a) {
    const Extent step = next[a] - current[a];
    const auto known = changing_.find({state, a});
    if (known == changing_.end() && (step.depends_on_data() ? step.is(0) : next[a] == current[a]))
      continue;
    Axis& axis = changing_[{state, a}];
    if (known == changing_.end() && step.definition() < definition_ && shown_at_most(0, step)) {
      axis.step = step;
      holds = false;
    } else if (known == changing_.end() || axis.free >= 0 || !axis.step.is(step)) {
      if (axis.free < 0) axis.free = add_free(initial[a], always_at_most(1, initial[a]) ? 1 : 0);
      holds = confirm_free(axis, next[a]) && holds;
    }
  }
  return holds;
}

std::vector<ir::CarriedSize> LoopSizes::carried() const {
  std::vector<ir::CarriedSize> sizes = {{trips_, 0, trips_ + 1}};
  for (const Free& size : free_) {
    if (size.next) sizes.push_back({size.symbol, size.first, *size.next});
  }
  return sizes;
}

bool may_fill_a_cache(const ir::Graph& body) {
  using ir::Prim;
  std::vector<bool> is_cache(body.size());
  for (size_t r = 1; r < body.results().size(); ++r) {
    const ir::Node& next = body[body.results()[r]];
    is_cache[body.params()[r - 1]] = next.prim == Prim::DynamicUpdate;
  }
  for (ir::Id id = 0; id < body.size(); ++id) {
    const ir::Node& node = body[id];
    if (std::ranges::none_of(node.inputs, [&](ir::Id input) { return is_cache[input]; })) continue;
    if (node.prim == Prim::Dot) return true;
    is_cache[id] = node.prim == Prim::Reshape || node.prim == Prim::View ||
                   node.prim == Prim::Concat || node.prim == Prim::DynamicUpdate;
  }
  return false;
}

}  // namespace headrace::lower
