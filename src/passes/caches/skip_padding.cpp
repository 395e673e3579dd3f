// A decoder's cache starts as zeros, and each trip fills one more row. A product need not read the
// rows that are still zero, and a reordering of the cache need not move them.
//
//   before:  cache = pad(first[n], zeros);  for t: { s = q @ cache.T;          cache[n + t] = key }
//   after:   cache = pad(first[n], zeros);  for t: { s = q @ cache[:n + t + 1].T, extended;  ... }
//
// Precondition: induction over the body shows that the rows from `n + t` on are zero. No mask is
// relied on, so every score is still what the program says, NaN included.

#include "ir/group.h"
#include "passes/caches/movement.h"
#include "passes/caches/offsets.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// Bounds the recursion. A cache passes through a dozen nodes.
constexpr int kLongestChain = 64;

Extent larger(const Extent& a, const Extent& b) {
  return always_at_most(a, b) ? b : always_at_most(b, a) ? a : greater(a, b);
}

bool is_zero(const ir::Graph& graph, Id id) {
  const Node& source = graph[ir::source_of(graph, id)];
  if (source.prim != Prim::Constant || !source.count.is(1)) return false;
  ir::Graph scratch;
  return ir::splat_of(ir::constant(scratch, source.constant())) == 0;
}

/// Whether `x` is a rearranged copy of its operand. An update works in its operand's own memory.
bool is_moved(Value x) { return !moved_by(x.node()).empty() && x.prim() != Prim::DynamicUpdate; }

/// Finds the position along an axis from which on a tensor is zero. It may lie past the end.
class Filling {
 public:
  using OffsetFn = std::function<std::optional<Extent>(Id)>;
  /// `bound_of` gives the most that an offset in the graph can be.
  Filling(const ir::Graph& graph, OffsetFn bound_of)
      : graph_(graph), bound_of_(std::move(bound_of)) {}

  void assume(Id param, const Axis& axis, const Extent& end) { ends_[{param, axis}] = end; }

  std::optional<Extent> end_of(Id id, const Axis& axis, int depth = 0) {
    if (const auto known = ends_.find({id, axis}); known != ends_.end()) return known->second;
    return ends_[{id, axis}] = depth < kLongestChain ? find(id, axis, depth + 1) : std::nullopt;
  }

 private:
  std::optional<Extent> find(Id id, const Axis& axis, int depth) {
    if (is_zero(graph_, id)) return 0;
    const Node& node = graph_[id];
    const int dimension = dimension_of(node.type.shape, axis);
    const auto length_of = [&](int input) {
      return graph_[node.inputs[input]].type.shape[dimension];
    };
    if (node.prim == Prim::Pad && dimension >= 0 && node.padding().interior[dimension] == 0 &&
        !node.padding().high[dimension].is(0) && is_zero(graph_, node.inputs[1]))
      return node.padding().low[dimension] + length_of(0);
    if (node.prim == Prim::Concat && node.axis() == dimension &&
        is_zero(graph_, node.inputs.back()))
      return axis.extent - length_of(static_cast<int>(node.inputs.size()) - 1);
    if (node.prim == Prim::DynamicUpdate && node.axis() == dimension) {
      const std::optional<Extent> before = end_of(node.inputs[0], axis, depth);
      const std::optional<Extent> start = before ? bound_of_(node.inputs[2]) : std::nullopt;
      return before && start ? std::optional(larger(*before, *start + length_of(1))) : std::nullopt;
    }
    const std::optional<std::vector<Axis>> axes = axes_before(graph_, node, axis);
    if (!axes) return std::nullopt;
    Extent end = 0;
    for (size_t i = 0; i < axes->size(); ++i) {
      const std::optional<Extent> own = end_of(node.inputs[i], (*axes)[i], depth);
      if (!own) return std::nullopt;
      end = larger(end, *own);
    }
    return end;
  }

  const ir::Graph& graph_;
  OffsetFn bound_of_;
  std::map<std::pair<Id, Axis>, std::optional<Extent>> ends_;
};

/// A state that is taken to be zero along `axis` from `first + step * trips` on.
struct Cache {
  size_t state;
  Axis axis;
  Extent first;
  Extent step;
};

class Skipper {
 public:
  Skipper(const Loop& loop, const ir::Graph& body)
      : loop_(loop), body_(body), trips_(loop.carried[0].symbol), offsets_(loop, body, trips_) {}

  /// The new body, or null if there is nothing to skip.
  ir::GraphPtr run() {
    for (size_t s = 0; s < loop_.states; ++s) {
      if (const std::optional<Cache> cache = guess(s)) caches_.push_back(*cache);
    }
    Filling filling = confirmed();
    if (caches_.empty()) return nullptr;
    bool has_skipped = false;
    const ir::GraphPtr body = rewrite(body_, [&](ir::Graph& out, Id id, const Values& inputs) {
      const Value made = body_[id].prim == Prim::Dot ? shorter_product(id, inputs, filling)
                                                     : shorter_update(out, id, inputs, filling);
      has_skipped = has_skipped || made.defined();
      return made.defined() ? Values{made} : Values();
    });
    return has_skipped ? body : nullptr;
  }

 private:
  Id next(size_t state) const { return body_.results()[state + 1]; }

  std::optional<Cache> guess(size_t state) const {
    const Node& update = body_[next(state)];
    if (update.prim != Prim::DynamicUpdate || !is_settled(body_, update) ||
        update.type != body_[body_.params()[state]].type)
      return std::nullopt;
    const Axis axis = axis_of(update.type.shape, update.axis());
    const std::optional<Extent> start = offsets_.bound_of(update.inputs[2]);
    const Value initial = loop_.arguments[state];
    const auto fixed_offset = [&](Id id) -> std::optional<Extent> {
      const std::optional<double> offset = ir::splat_of({&initial.graph(), id});
      if (!offset || *offset > INT32_MAX) return std::nullopt;
      return static_cast<int64_t>(std::max(*offset, 0.0));
    };
    const std::optional<Extent> first =
        Filling(initial.graph(), fixed_offset).end_of(initial.id(), axis);
    if (!start || !first) return std::nullopt;
    const auto [step, offset] = divide_terms(*start, trips_);
    if (!step.is_fixed() || step.fixed() < 0 || offset.definition() >= trips_.definition())
      return std::nullopt;
    const Extent& length = body_[update.inputs[1]].type.shape[update.axis()];
    return Cache{state, axis, larger(*first, offset + length - step), step};
  }

  /// Drops the guesses that a trip does not bear out, and gives what follows from the others.
  Filling confirmed() {
    while (true) {
      Filling filling(body_, [&](Id id) { return offsets_.bound_of(id); });
      for (const Cache& cache : caches_)
        filling.assume(body_.params()[cache.state], cache.axis, cache.first + cache.step * trips_);
      const auto is_refuted = [&](const Cache& cache) {
        const std::optional<Extent> end = filling.end_of(next(cache.state), cache.axis);
        return !end || !always_at_most(*end, cache.first + cache.step * (trips_ + 1));
      };
      if (std::erase_if(caches_, is_refuted) == 0) return filling;
    }
  }

  /// The first positions of a tensor, which are cut out before anything moves them.
  static Value head_of(Value x, const Axis& axis, const Extent& count) {
    Cutter cutter([](Value y) { return !is_moved(y); });
    return cutter.part(x, {axis, ir::integer(x.graph(), DType::I64, 0), count});
  }

  // The part that is read ends with one row of zeros, if there is any. Its products stand for those
  // of all later rows.
  Value shorter_product(Id id, const Values& inputs, Filling& filling) const {
    const Node& node = body_[id];
    for (int operand : {1, 0}) {
      for (int dimension = 1; dimension <= 2 && is_dominated_by(body_, node, operand);
           ++dimension) {
        const Axis axis = axis_of(body_[node.inputs[operand]].type.shape, dimension);
        const std::optional<Extent> end = filling.end_of(node.inputs[operand], axis);
        if (!end || always_at_most(axis.extent, *end + 1)) continue;
        const Extent count = lesser(*end + 1, axis.extent);
        const Value head = head_of(inputs[operand], axis, count);
        const auto times = [&](Value x) { return operand == 0 ? dot(head, x) : dot(x, head); };
        const Value other = inputs[1 - operand];
        if (dimension != 2 - operand) {
          const Value positions = ir::iota(head.graph(), DType::I64, {axis.extent});
          return ir::gather(times(other), positions, dimension);
        }
        const int depth = 1 + operand;
        const Value most = times(ir::slice_axis(other, depth, 0, count));
        if (!is_float(node.type.dtype)) return most;
        // Zero times an infinity or a NaN is a NaN.
        const Value is_skipped =
            ir::iota(head.graph(), DType::I64, other.extents(), depth) >= count;
        const Value skipped = ir::select(is_skipped, other * 0, 0);
        return most + ir::reduce(ir::Fn::Add, skipped, {depth}, true);
      }
    }
    return {};
  }

  // Beam search reorders the whole cache before it updates it. The old state is zero wherever the
  // reordered one is, so only the rows before those are moved, and written over it.
  Value shorter_update(ir::Graph& out, Id id, const Values& inputs, Filling& filling) const {
    const auto cache =
        std::ranges::find(caches_, id, [&](const Cache& c) { return next(c.state); });
    if (cache == caches_.end() || !is_moved(inputs[0])) return {};
    const Node& node = body_[id];
    const std::optional<Extent> end = filling.end_of(node.inputs[0], cache->axis);
    if (!end) return {};
    const Extent count =
        lesser(larger(larger(*end, cache->first + cache->step * trips_), 1), cache->axis.extent);
    const Value state(&out, out.params()[cache->state]);
    const Value moved = ir::dynamic_update(state, head_of(inputs[0], cache->axis, count),
                                           node.axis(), ir::integer(out, DType::I64, 0));
    return ir::dynamic_update(moved, inputs[1], node.axis(), inputs[2]);
  }

  const Loop& loop_;
  const ir::Graph& body_;
  Extent trips_;
  Offsets offsets_;
  std::vector<Cache> caches_;
};

ir::GraphPtr without_padding(const Loop& loop, const ir::Graph& body) {
  try {
    return Skipper(loop, body).run();
  } catch (const Undecidable&) {
    return nullptr;  // The polynomials do not show that some shorter slice fits.
  }
}

/// Whether nothing needs the sizes that a loop carries.
bool ignores_sizes(const Loop& loop) {
  for (Id id = 0; id < loop.body.size(); ++id) {
    if (loop.body[id].definition >= loop.carried[0].symbol.definition()) return false;
  }
  return !loop.body.first_definition();
}

}  // namespace

ir::GraphPtr skip_padding(const ir::GraphPtr& graph) {
  return rewrite_loops(graph, [](ir::Graph& /*out*/, const Loop& loop) {
    if (loop.carried.empty()) return Values();
    const ir::GraphPtr split = split_joins(loop.shared_body);
    const ir::GraphPtr body = without_padding(loop, *split);
    // The lowering counts the trips of any loop that may have a cache, which hinders other passes.
    if (!body && !ignores_sizes(loop)) return Values();
    if (body && split != loop.shared_body) log_firing("split_joins");
    const auto invariants = loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states);
    return ir::while_loop(loop.proceed, {loop.arguments.begin(), invariants},
                          {invariants, loop.arguments.end()}, body ? body : loop.shared_body,
                          loop.trips, body ? loop.carried : std::vector<ir::CarriedSize>());
  });
}

}  // namespace headrace::passes
