#include "passes/precision/grids.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "ir/group.h"
#include "ir/key.h"
#include "reference/interpreter.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Prim;
using ir::Value;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Whole numbers up to this are exact in float32, with room for the rounding of a step.
constexpr float kLargestLevel = 1 << 16;
constexpr int64_t kLargestEvaluated = 4096;

bool only_moves(const ir::Node& node) {
  return node.prim == Prim::View || node.prim == Prim::Reshape || node.prim == Prim::DynamicSlice ||
         (node.prim == Prim::Reduce && (node.fn == Fn::Max || node.fn == Fn::Min));
}

/// The range of the elements that are not NaN.
struct Range {
  float low = -kInfinity;
  float high = kInfinity;
  bool is_whole = false;
  bool may_be_nan = true;
};

Range spanning(std::initializer_list<float> ends, bool is_whole, bool may_be_nan) {
  if (std::ranges::any_of(ends, [](float end) { return std::isnan(end); })) return {};
  return {std::min(ends), std::max(ends), is_whole, may_be_nan};
}

/// For a small value that follows from constants.
std::optional<Range> evaluated(Value x) {
  const ir::Graph& graph = x.graph();
  const ir::Id source = ir::source_of(graph, x.id());
  if (!graph[source].known || graph[source].size() == 0) return std::nullopt;
  for (ir::Id id : ir::nodes_beneath(graph, source)) {
    if (!ir::is_tensor_op(graph[id].prim) || graph[id].size() > kLargestEvaluated ||
        ir::is_versioned(graph, id))
      return std::nullopt;
  }
  Range range{kInfinity, -kInfinity, true, false};
  for (double element : to_doubles(reference::value_of(graph, source))) {
    const auto single = static_cast<float>(element);
    if (single != element) return std::nullopt;
    range = {std::min(range.low, single), std::max(range.high, single),
             range.is_whole && single == std::floor(single), false};
  }
  return range;
}

std::optional<float> uniform_value(Value x) {
  const std::optional<Range> range = evaluated(x);
  return range && range->low == range->high ? std::optional(range->low) : std::nullopt;
}

/// The operand that a Select always takes, if there is one.
Value chosen_by(Value select) {
  const std::optional<float> condition = uniform_value(select.input(0));
  return condition ? select.input(*condition != 0 ? 1 : 2) : Value();
}

/// Follows a bounded number of nodes, so that a long graph cannot make it slow.
class Analysis {
 public:
  // Each step is monotonic in float32, so the same step on the ends gives the ends.
  Range range_of(Value x) {
    const bool is_integral = is_integer(x.dtype());
    if (--fuel_ < 0 || (x.dtype() != DType::F32 && !is_integral)) return {};
    if (const std::optional<Range> known = evaluated(x)) return *known;
    if (is_integral && size_of(x.dtype()) == 1)
      return is_signed(x.dtype()) ? Range{-128, 127, true, false} : Range{0, 255, true, false};
    if (is_integral && x.dtype() != DType::I32) return {};
    const Range range = computed_range(x);
    if (!is_integral) return range;
    const bool may_wrap = std::max(-range.low, range.high) > kLargestLevel;
    return range.is_whole && !range.may_be_nan && !may_wrap ? range : Range();
  }

  std::optional<Grid> grid_of(Value x) {
    if (--fuel_ < 0) return std::nullopt;
    if (x.dtype() == DType::F32) {
      if (std::optional<Grid> grid = scaled_grid(x)) return grid;
    }
    const Range range = range_of(x);
    if (!range.is_whole || std::max(-range.low, range.high) > kLargestLevel) return std::nullopt;
    return Grid{1, std::min(range.low, 0.0F), std::max(range.high, 0.0F), range.may_be_nan};
  }

  bool is_never_negative(Value x) {
    const ir::Node& node = x.node();
    if (const std::optional<double> fill = ir::splat_of(x)) return *fill >= 0;
    if (--fuel_ < 0) return false;
    const auto holds = [&](ir::Id input) { return is_never_negative({&x.graph(), input}); };
    if (only_moves(node) || (node.prim == Prim::Reduce && node.fn == Fn::Add))
      return holds(node.inputs[0]);
    if (node.prim == Prim::Pad || node.prim == Prim::Concat)
      return std::ranges::all_of(node.inputs, holds);
    switch (node.prim == Prim::Map ? node.fn : Fn::None) {
      case Fn::Abs:
      case Fn::Exp: return true;
      case Fn::Max: return holds(node.inputs[1]) || holds(node.inputs[0]);
      case Fn::Min:
      case Fn::Add:
      case Fn::Mul: return std::ranges::all_of(node.inputs, holds);
      case Fn::Div: return ir::splat_of(x.input(1)) > 0 && holds(node.inputs[0]);
      default: return false;
    }
  }

 private:
  /// Whether each element is one of the input's. A maximum over nothing would be an infinity.
  static bool picks_elements(Value x) {
    return only_moves(x.node()) && (x.prim() != Prim::Reduce || !x.input(0).count().may_be_zero());
  }

  Range computed_range(Value x) {
    const ir::Node& node = x.node();
    if (picks_elements(x)) return range_of(x.input(0));
    if (node.prim != Prim::Map) return {};
    if (node.fn == Fn::Select) {
      const Value chosen = chosen_by(x);
      return chosen.defined() ? range_of(chosen) : Range();
    }
    if (node.fn == Fn::Cast) return range_of(x.input(0));
    if (node.fn == Fn::Floor || node.fn == Fn::Round) {
      const Range a = range_of(x.input(0));
      const auto rounded = [&](float end) {
        return node.fn == Fn::Floor ? std::floor(end) : std::nearbyint(end);
      };
      return {rounded(a.low), rounded(a.high), true, a.may_be_nan};
    }
    return node.inputs.size() == 2 ? binary_range(x) : Range();
  }

  Range binary_range(Value x) {
    const Fn fn = x.node().fn;
    const bool clamps = fn == Fn::Min || fn == Fn::Max;
    if (!clamps && fn != Fn::Add && fn != Fn::Sub && fn != Fn::Mul && fn != Fn::Div) return {};
    // One operand must be known, so that the walk follows a single path.
    const std::optional<Range> right = evaluated(x.input(1));
    const std::optional<Range> left = right ? std::nullopt : evaluated(x.input(0));
    if (!left && !right) return {};
    const Range a = left ? *left : range_of(x.input(0));
    const Range b = right ? *right : range_of(x.input(1));
    const bool whole = a.is_whole && b.is_whole;
    const bool nan = a.may_be_nan || b.may_be_nan;
    switch (fn) {
      case Fn::Min: return {std::min(a.low, b.low), std::min(a.high, b.high), whole, nan};
      case Fn::Max: return {std::max(a.low, b.low), std::max(a.high, b.high), whole, nan};
      case Fn::Add: return spanning({a.low + b.low, a.high + b.high}, whole, nan);
      case Fn::Sub: return spanning({a.low - b.high, a.high - b.low}, whole, nan);
      case Fn::Mul:
        return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high}, whole,
                        nan);
      default:
        if (b.low <= 0) return {};
        return spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high}, false,
                        nan);
    }
  }

  std::optional<Grid> scaled_grid(Value x) {
    const ir::Node& node = x.node();
    const bool adds_zeros =
        node.prim == Prim::Pad || (node.prim == Prim::Map && node.fn == Fn::Max);
    if (picks_elements(x) || (adds_zeros && ir::splat_of(x.input(1)) == 0))
      return grid_of(x.input(0));
    if (node.prim != Prim::Map) return std::nullopt;
    if (node.fn == Fn::Select) {
      const Value chosen = chosen_by(x);
      return chosen.defined() ? grid_of(chosen) : std::nullopt;
    }
    for (int side = 1; side >= (node.fn == Fn::Mul ? 0 : node.fn == Fn::Div ? 1 : 2); --side) {
      const std::optional<float> factor = uniform_value(x.input(side));
      std::optional<Grid> grid = factor ? grid_of(x.input(1 - side)) : std::nullopt;
      if (!factor || !grid) continue;
      grid->step = node.fn == Fn::Mul ? grid->step * *factor : grid->step / *factor;
      return grid->step > 1e-15F && grid->step < 1e15F ? grid : std::nullopt;
    }
    return std::nullopt;
  }

  int fuel_ = 96;
};

}  // namespace

std::optional<Grid> grid_of(Value x) { return Analysis().grid_of(x); }

bool is_never_negative(Value x) { return Analysis().is_never_negative(x); }

}  // namespace headrace::passes
