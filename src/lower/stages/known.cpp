#include "lower/stages/known.h"

#include <algorithm>
#include <unordered_set>

#include "base/elements.h"
#include "lower/stages/sizes.h"
#include "reference/interpreter.h"

namespace headrace::lower {
namespace {

using ir::Fn;
using ir::Prim;
using ir::Value;

constexpr int64_t kFoldedElements = 64;
// Budgets, in elements touched.
constexpr double kFoldBudget = 2048;
constexpr double kEvaluationBudget = 4e6;
constexpr double kCostOfNode = 32;
constexpr int64_t kScannedElements = 1 << 16;
constexpr int kMaxRangeDepth = 48;

double cost_of(Value value) {
  const auto size = static_cast<double>(value.size());
  switch (value.prim()) {
    case Prim::While:
    case Prim::Case:
    case Prim::Tiled: return kEvaluationBudget + 1;
    case Prim::Dot: return size * static_cast<double>(value.input(0).dim(-1));
    case Prim::Conv: return size * static_cast<double>(value.input(1).size());
    default: return size;
  }
}

bool is_affordable(Value root, double budget) {
  std::vector<ir::Id> pending = {root.id()};
  std::unordered_set<ir::Id> seen;
  while (!pending.empty()) {
    const Value value(&root.graph(), pending.back());
    pending.pop_back();
    budget -= kCostOfNode + cost_of(value);
    if (budget < 0) return false;
    for (ir::Id input : value.node().inputs) {
      if (seen.insert(input).second) pending.push_back(input);
    }
  }
  return true;
}

bool has_range(DType dtype) {
  return dtype == DType::Bool || dtype == DType::I32 || dtype == DType::I64;
}

// The interval, unless the arithmetic may have wrapped.
Interval fitted(DType dtype, __int128_t low, __int128_t high) {
  const Interval limits = limits_of(dtype);
  if (low < limits.low || high > limits.high) return limits;
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }
Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

}  // namespace

bool is_cheaply_known(Value value) {
  return value.prim() == Prim::Constant ||
         (value.node().known && is_affordable(value, kEvaluationBudget));
}

std::optional<Tensor> known_tensor(Value value) {
  if (value.prim() == Prim::Constant) return value.node().constant()->tensor();
  if (!is_cheaply_known(value)) return std::nullopt;
  return reference::value_of(value.graph(), value.id());
}

std::optional<int64_t> known_integer(Value value) {
  if (!value.count().is(1) || !(is_integer(value.dtype()) || value.dtype() == DType::Bool))
    return {};
  const std::optional<Tensor> tensor = known_tensor(value);
  return tensor ? std::optional(to_ints(*tensor)[0]) : std::nullopt;
}

Value folded(Value value) {
  const ir::Node& node = value.node();
  if (!node.known) {
    const std::optional<Extents> elements = open_elements(value);
    return elements ? tensor_of_sizes(value.graph(), value.type(), *elements) : value;
  }
  if (node.prim == Prim::Constant || node.size() > kFoldedElements) return value;
  if (node.prim == Prim::View && node.size() > value.input(0).size()) return value;
  if (!is_affordable(value, kFoldBudget)) return value;
  return ir::constant(value.graph(), reference::value_of(value.graph(), value.id()));
}

Interval limits_of(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  return dtype == DType::I32 ? Interval{INT32_MIN, INT32_MAX} : Interval{};
}

Interval Ranges::find(Value value, int depth) {
  if (const auto found = memo_.find(value.id()); found != memo_.end()) return found->second;
  Interval range = limits_of(value.dtype());
  if (!has_range(value.dtype()) || depth > kMaxRangeDepth || value.count().is(0)) return range;
  // To reduce or gather nothing gives an element that is none of the operand's.
  const bool picks_elements = value.prim() == Prim::Reduce || value.prim() == Prim::Gather;
  if (picks_elements && value.input(0).extents().may_be_empty()) return range;
  if (value.node().known && is_affordable(value, kScannedElements)) {
    const std::vector<int64_t> elements = to_ints(reference::value_of(value.graph(), value.id()));
    const auto [low, high] = std::ranges::minmax(elements);
    return memo_[value.id()] = {low, high};
  }
  switch (value.prim()) {
    case Prim::Size: range.low = value.node().size_value().least().value_or(range.low); break;
    case Prim::Iota: range = {0, value.count().is_fixed() ? value.size() - 1 : range.high}; break;
    case Prim::Map: range = of_map(value, depth + 1); break;
    case Prim::Reshape:
    case Prim::View:
    case Prim::DynamicSlice:
    case Prim::Gather: range = find(value.input(0), depth + 1); break;
    case Prim::Concat:
      range = find(value.input(0), depth + 1);
      for (int i = 1; i < std::ssize(value.node().inputs); ++i) {
        range = hull(range, find(value.input(i), depth + 1));
      }
      break;
    case Prim::Reduce: {
      const Fn fn = value.node().fn;
      const bool picks = fn == Fn::Min || fn == Fn::Max || value.dtype() == DType::Bool;
      if (picks) range = find(value.input(0), depth + 1);
      break;
    }
    default: break;
  }
  return memo_[value.id()] = range;
}

Interval Ranges::of_map(Value value, int depth) {
  const DType dtype = value.dtype();
  const Interval any = limits_of(dtype);
  if (!has_range(value.input(0).dtype())) return any;
  const Interval a = find(value.input(0), depth);
  const Interval b = value.node().inputs.size() > 1 ? find(value.input(1), depth) : a;
  const __int128_t low = a.low;
  const __int128_t high = a.high;
  const bool is_bool = value.input(0).dtype() == DType::Bool;
  const bool apart = a.high < b.low || b.high < a.low;
  const bool equal = a.low == a.high && a == b;
  switch (value.node().fn) {
    case Fn::Cast: return fitted(dtype, low, high);
    case Fn::Neg: return fitted(dtype, -high, -low);
    case Fn::Add: return fitted(dtype, low + b.low, high + b.high);
    case Fn::Sub: return fitted(dtype, low - b.high, high - b.low);
    case Fn::Mul: {
      const auto [least, most] =
          std::minmax({low * b.low, low * b.high, high * b.low, high * b.high});
      return fitted(dtype, least, most);
    }
    case Fn::Div: return a.low >= 0 && b.low > 0 ? Interval{a.low / b.high, a.high / b.low} : any;
    case Fn::Rem: return a.low >= 0 && b.low > 0 ? Interval{0, std::min(a.high, b.high - 1)} : any;
    case Fn::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Fn::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Fn::Lt: return truth(a.high < b.low, a.low >= b.high);
    case Fn::Le: return truth(a.high <= b.low, a.low > b.high);
    case Fn::Eq: return truth(equal, apart);
    case Fn::Ne: return truth(apart, equal);
    case Fn::Not: return is_bool ? Interval{1 - a.high, 1 - a.low} : any;
    case Fn::And: return is_bool ? Interval{a.low & b.low, a.high & b.high} : any;
    case Fn::Or: return is_bool ? Interval{a.low | b.low, a.high | b.high} : any;
    case Fn::Select: {
      const Interval otherwise = find(value.input(2), depth);
      return a.low == 1 ? b : a.high == 0 ? otherwise : hull(b, otherwise);
    }
    default: return any;
  }
}

}  // namespace headrace::lower
