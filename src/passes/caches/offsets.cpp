#include "passes/caches/offsets.h"

#include "base/elements.h"
#include "ir/group.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;

constexpr int kMostNodes = 64;
constexpr int64_t kMostElements = 64;

bool is_offsets(const Node& node) {
  return (node.type.dtype == DType::I32 || node.type.dtype == DType::I64) &&
         node.type.shape.is_fixed() && node.size() <= kMostElements;
}

/// `x`, if its numbers are so small that no sum or product of two such polynomials overflows.
std::optional<Extent> if_small(const Extent& x) {
  const auto is_small = [](int64_t number) { return number > INT32_MIN && number < INT32_MAX; };
  return is_small(x.constant_term()) &&
                 std::ranges::all_of(x.terms(), is_small, &Extent::Term::coefficient)
             ? std::optional(x)
             : std::nullopt;
}

int64_t element_beneath(const ir::Graph& graph, const Node& view, int64_t element) {
  const ir::Strided strided = ir::strided_of(graph, view);
  int64_t source = strided.offset.fixed();
  for (size_t axis = strided.extents.size(); axis-- > 0;) {
    source += element % strided.extents[axis].fixed() * strided.strides[axis].fixed();
    element /= strided.extents[axis].fixed();
  }
  return source;
}

}  // namespace

// Each state's step is guessed from the first trip. The guesses that remain hold by induction.
Offsets::Offsets(const Loop& loop, const ir::Graph& body, const Extent& trips)
    : loop_(loop), body_(body) {
  const auto next_of = [&](size_t state) { return scalar_of(body, body.results()[state + 1]); };
  for (size_t s = 0; s < loop.states; ++s) {
    const ir::Value initial = loop.arguments[s];
    if (const std::optional<Extent> first = scalar_of(initial.graph(), initial.id()))
      counters_[s] = *first;
  }
  std::map<size_t, Extent> steps;
  for (const auto& [state, first] : counters_)
    steps[state] = next_of(state).value_or(first) - first;
  for (auto& [state, value] : counters_) value += steps[state] * trips;
  for (bool changed = true; changed;) {
    const auto wrong = std::ranges::find_if(counters_, [&](const auto& counter) {
      const std::optional<Extent> next = next_of(counter.first);
      const Extent& step = steps[counter.first];
      // A size that the loop carries or finds is not the same in every trip.
      return !next || !next->is(counter.second + step) || step.definition() >= trips.definition();
    });
    changed = wrong != counters_.end();
    if (changed) counters_.erase(wrong);
  }
}

std::optional<Extent> Offsets::bound_of(Id id) const {
  const Node& node = body_[id];
  const bool is_cast = node.prim == Prim::Map && node.fn == Fn::Cast;
  const std::optional<Extent> offset = scalar_of(body_, is_cast ? node.inputs[0] : id);
  return offset && always_at_most(0, *offset) ? offset : std::nullopt;
}

std::optional<Extent> Offsets::scalar_of(const ir::Graph& graph, Id id) const {
  int budget = kMostNodes;
  return graph[id].count.is(1) ? element_of(graph, id, 0, budget) : std::nullopt;
}

std::optional<Extent> Offsets::element_of(const ir::Graph& graph, Id id, int64_t element,
                                          int& budget) const {
  const Node& node = graph[id];
  if (--budget < 0 || !is_offsets(node)) return std::nullopt;
  const auto operand = [&](size_t input, int64_t at) {
    return element_of(graph, node.inputs[input], at, budget);
  };
  switch (node.prim) {
    case Prim::Constant: return if_small(to_ints(node.constant()->tensor())[element]);
    case Prim::Size: return if_small(node.size_value());
    case Prim::Reshape: return operand(0, element);
    case Prim::View:
      return is_offsets(graph[node.inputs[0]]) ? operand(0, element_beneath(graph, node, element))
                                               : std::nullopt;
    case Prim::Concat:
      for (size_t part = 0; node.axis() == 0; ++part) {
        const int64_t size = graph[node.inputs[part]].size();
        if (element < size) return operand(part, element);
        element -= size;
      }
      return std::nullopt;
    case Prim::Param: {
      if (&graph != &body_) return std::nullopt;
      const auto position = static_cast<size_t>(node.position());
      const ir::Value argument = loop_.arguments[position];
      if (position >= loop_.states)
        return element_of(argument.graph(), argument.id(), element, budget);
      return counters_.contains(position) ? if_small(counters_.at(position)) : std::nullopt;
    }
    case Prim::Map: break;
    default: return std::nullopt;
  }
  // A cast to a wider dtype would keep the error of a value that has wrapped.
  if (node.fn == Fn::Cast)
    return node.type.dtype == DType::I32 ? operand(0, element) : std::nullopt;
  if (node.fn != Fn::Add && node.fn != Fn::Sub && node.fn != Fn::Mul) return std::nullopt;
  const std::optional<Extent> a = operand(0, element);
  const std::optional<Extent> b = operand(1, element);
  if (!a || !b) return std::nullopt;
  if (node.fn != Fn::Mul) return if_small(node.fn == Fn::Add ? *a + *b : *a - *b);
  return a->is_fixed() || b->is_fixed() ? if_small(*a * *b) : std::nullopt;
}

}  // namespace headrace::passes
