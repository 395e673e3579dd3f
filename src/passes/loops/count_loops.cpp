// In a loop whose trips are known, counters and list lengths are linear in the trip's number. One
// counter then serves for all, bounds checks on them are decided, and their last values are
// constants.
//
//   before:  i = 0, n = 5;  10 times: { check(i < 10);  use(n);  i += 1;  n += 2 }
//   after:   for t < 10: use(5 + 2 * t)
//
// Precondition: a state counts as linear only if induction over the body proves it, and only if it
// stays so small on every trip that no index type wraps.

#include <algorithm>

#include "ir/group.h"
#include "passes/loops/loop.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// Values within this bound wrap in no index dtype.
constexpr int64_t kBound = int64_t{1} << 30;

/// base + step * trip.
struct Linear {
  int64_t base;
  int64_t step;
  int64_t at(int64_t trip) const { return base + step * trip; }
};

bool is_index(const ir::Type& type) {
  return std::ranges::all_of(type.shape, [](const Extent& e) { return e.is(1); }) &&
         (type.dtype == DType::I32 || type.dtype == DType::I64);
}

std::optional<int64_t> small_integer(Value x) {
  const std::optional<double> number = is_index(x.type()) ? ir::splat_of(x) : std::nullopt;
  return number && std::abs(*number) < kBound ? std::optional(static_cast<int64_t>(*number))
                                              : std::nullopt;
}

class Counter {
 public:
  Counter(ir::Graph& out, const Loop& loop)
      : out_(out), loop_(loop), old_(loop.body), linear_(old_.size()), copies_(old_.size()) {}

  Values run() {
    find_linear();
    const ir::OriginPtr origin = out_.origin();
    Values state = {ir::integer(out_, DType::I32, 0)};
    Values invariants;
    trip_ = body_->add_param(state[0].type());
    for (size_t p = 0; p < loop_.arguments.size(); ++p) {
      const Value x = loop_.arguments[p];
      // A broadcast goes inside, where a slice of it is invariant.
      const bool is_broadcast = p >= loop_.states && x.prim() == Prim::View &&
                                x.node().typical_size() > x.input(0).node().typical_size();
      (p < loop_.states ? state : invariants).push_back(is_broadcast ? x.input(0) : x);
      const Value param = body_->add_param((is_broadcast ? x.input(0) : x).type());
      copies_[old_.params()[p]] = is_broadcast ? ir::rebuild(*body_, x.node(), {param}) : param;
    }
    for (Id id = 0; id < old_.size(); ++id) copies_[id] = copy(id);
    body_->add_result(trip_ + 1 < loop_.trips);
    body_->add_result(trip_ + 1);
    for (size_t s = 0; s < loop_.states; ++s) body_->add_result(copies_[loop_.next(s)]);

    out_.set_origin(origin);
    Values last = ir::while_loop(loop_.proceed, state, invariants, body_, loop_.trips);
    last.erase(last.begin());
    for (size_t s = 0; s < loop_.states; ++s) {
      if (const Value known = known_result(s); known.defined()) last[s] = known;
    }
    return last.empty() ? Values{loop_.proceed} : last;
  }

 private:
  void set(Id id, Linear value) {
    const bool fits = std::abs(value.step) < kBound && std::abs(value.base) < kBound &&
                      std::abs(value.at(loop_.trips)) < kBound;
    linear_[id] = fits ? std::optional(value) : std::nullopt;
  }

  void propagate() {
    ir::Graph scratch;
    for (Id id = 0; id < old_.size(); ++id) {
      const Node& node = old_[id];
      if (node.prim == Prim::Param || !ir::is_tensor_op(node.prim) || !is_index(node.type))
        continue;
      linear_[id].reset();
      if (node.prim == Prim::Constant) {
        if (const auto number = small_integer(ir::constant(scratch, node.constant())))
          set(id, {*number, 0});
        continue;
      }
      if (node.inputs.empty() ||
          !std::ranges::all_of(node.inputs, [&](Id input) { return linear_[input].has_value(); }))
        continue;
      const Linear a = *linear_[node.inputs[0]];
      const Linear b = *linear_[node.inputs.back()];
      if (node.prim == Prim::Reshape || (node.prim == Prim::Map && node.fn == Fn::Cast)) set(id, a);
      if (node.prim != Prim::Map) continue;
      if (node.fn == Fn::Add) set(id, {a.base + b.base, a.step + b.step});
      if (node.fn == Fn::Sub) set(id, {a.base - b.base, a.step - b.step});
    }
  }

  // Guesses each state's step from the first trip, and drops the guesses that do not hold in
  // general.
  void find_linear() {
    for (size_t p = 0; p < loop_.arguments.size(); ++p) {
      if (const auto start = small_integer(loop_.arguments[p])) set(old_.params()[p], {*start, 0});
    }
    propagate();
    std::vector<std::optional<Linear>> guesses(loop_.states);
    for (size_t s = 0; s < loop_.states; ++s) {
      const auto& [now, next] = std::tie(linear_[old_.params()[s]], linear_[loop_.next(s)]);
      if (now && next) guesses[s] = Linear{now->base, next->base - now->base};
    }
    for (size_t s = 0; s < loop_.states; ++s) {
      linear_[old_.params()[s]].reset();
      if (guesses[s]) set(old_.params()[s], *guesses[s]);
    }
    for (bool changed = true; changed;) {
      propagate();
      changed = false;
      for (size_t s = 0; s < loop_.states; ++s) {
        std::optional<Linear>& now = linear_[old_.params()[s]];
        const std::optional<Linear> next = linear_[loop_.next(s)];
        if (!now || (next && next->base == now->at(1) && next->step == now->step)) continue;
        now.reset();
        changed = true;
      }
    }
  }

  /// The outcome of a comparison, if it is the same on every trip.
  std::optional<bool> decided(const Node& node) const {
    if (node.prim != Prim::Map || (node.fn != Fn::Lt && node.fn != Fn::Le)) return std::nullopt;
    const auto& [a, b] = std::tie(linear_[node.inputs[0]], linear_[node.inputs[1]]);
    if (!a || !b) return std::nullopt;
    const auto holds = [&](int64_t trip) {
      return a->at(trip) < b->at(trip) + (node.fn == Fn::Le ? 1 : 0);
    };
    return holds(0) == holds(loop_.trips - 1) ? std::optional(holds(0)) : std::nullopt;
  }

  Value copy(Id id) {
    const Node& node = old_[id];
    body_->set_origin(node.origin);
    if (const std::optional<Linear>& value = linear_[id]) {
      const Value scalar = value->step == 0
                               ? ir::integer(*body_, node.type.dtype, value->base)
                               : ir::cast(trip_ * value->step + value->base, node.type.dtype);
      return ir::reshape(scalar, node.type.shape);
    }
    if (const std::optional<bool> outcome = decided(node)) {
      return ir::reshape(ir::scalar(*body_, DType::Bool, *outcome ? 1 : 0), node.type.shape);
    }
    return node.prim == Prim::Param ? copies_[id] : copy_node(*body_, node, copies_);
  }

  /// The last value of a counter, or of a list that every trip fills with one invariant.
  Value known_result(size_t s) {
    const Id param = old_.params()[s];
    const ir::Type& type = old_[param].type;
    if (linear_[param])
      return ir::reshape(ir::integer(out_, type.dtype, linear_[param]->at(loop_.trips)),
                         type.shape);
    const Node& update = old_[loop_.next(s)];
    if (update.prim != Prim::DynamicUpdate || update.inputs[0] != param || update.axis() != 0 ||
        !type.shape[0].is(loop_.trips))
      return {};
    const std::optional<Linear>& position = linear_[update.inputs[2]];
    const Node& element = old_[ir::storage_of(old_, update.inputs[1])];
    const Extents& shape = old_[update.inputs[1]].type.shape;
    if (!position || position->base != 0 || position->step != 1 || !shape[0].is(1) ||
        element.prim != Prim::Param)
      return {};
    const auto source = static_cast<size_t>(element.position());
    if (source < loop_.states && loop_.next(source) != old_.params()[source]) return {};
    return ir::broadcast_to(ir::reshape(loop_.arguments[source], shape), type.shape);
  }

  ir::Graph& out_;
  const Loop& loop_;
  const ir::Graph& old_;
  std::shared_ptr<ir::Graph> body_ = std::make_shared<ir::Graph>();
  std::vector<std::optional<Linear>> linear_;
  Values copies_;
  Value trip_;
};

}  // namespace

ir::GraphPtr count_loops(const ir::GraphPtr& graph) {
  return rewrite_loops(graph, [](ir::Graph& out, const Loop& loop) {
    const bool suits = loop.trips > 0 && loop.trips < kBound && !loop.first_definition;
    return suits ? Counter(out, loop).run() : Values();
  });
}

}  // namespace headrace::passes
