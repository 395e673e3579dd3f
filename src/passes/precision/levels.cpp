#include "passes/precision/levels.h"

#include <algorithm>
#include <cmath>

#include "ir/group.h"
#include "passes/precision/derive.h"
#include "reference/interpreter.h"
#include "reference/primitives.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Nibbles;
using ir::Prim;
using ir::Value;

constexpr int kDeepestSearch = 12;
constexpr float kLargestLevel = 1 << 15;
// The graph and the check each round a few times.
constexpr float kRounding = 0x1p-21F;
// Nibbles and bits take up less room than the weights that they stand for, but no less than this.
constexpr int64_t kMostExpansion = 8;

/// The step between the values that each element of `x` seems to be drawn from, or undefined.
Value suggested_steps(Value x, int depth = 0) {
  const ir::Node& node = x.node();
  const auto of_input = [&](int input) { return suggested_steps(x.input(input), depth + 1); };
  if (depth > kDeepestSearch) return {};
  if (is_integer(x.dtype()) || (node.prim == Prim::Map && ir::is_rounding(node.fn)))
    return ir::broadcast_to(ir::scalar(x.graph(), DType::F32, 1), x.extents());
  if (x.dtype() != DType::F32) return {};
  if (node.prim == Prim::View || node.prim == Prim::Reshape) {
    const Value steps = of_input(0);
    return steps.defined() ? ir::rebuild(x.graph(), node, {steps}) : Value();
  }
  switch (node.prim == Prim::Map ? node.fn : Fn::None) {
    case Fn::Cast:
    case Fn::Add:
    case Fn::Sub:
    case Fn::Min:
    case Fn::Max: return of_input(0);
    case Fn::Select: return of_input(2);
    case Fn::Div:
    case Fn::Mul: {
      if (const Value steps = of_input(0); steps.defined())
        return ir::binary(node.fn, steps, x.input(1));
      const Value steps = node.fn == Fn::Mul ? of_input(1) : Value();
      return steps.defined() ? steps * x.input(0) : Value();
    }
    default: return {};
  }
}

/// Whether the interpreter can work a value out in a time that its constants bound.
bool is_cheap_to_evaluate(Value x) {
  const ir::Graph& graph = x.graph();
  int64_t stored = 0;
  int64_t largest = 0;
  for (ir::Id id : ir::nodes_beneath(graph, x.id())) {
    const ir::Node& node = graph[id];
    if (!ir::is_tensor_op(node.prim) || node.prim == Prim::Dot || node.prim == Prim::Conv ||
        ir::is_versioned(graph, id))
      return false;
    stored += node.prim == Prim::Constant ? node.size() : 0;
    largest = std::max(largest, node.size());
  }
  return largest <= kMostExpansion * stored;
}

/// What a search gives, in this order. The first says what was found.
enum Part : uint8_t { kFindings, kLevels, kSteps, kOffsets, kParts };
enum Finding : uint8_t { kIsFound, kGroup, kHasOffsets };

class Search {
 public:
  Search(const Tensor& weights, Tensor steps)
      : shape_(weights.shape()),
        columns_(shape_.back()),
        rows_(weights.size() / columns_),
        weights_(reference::convert(weights, DType::F32)),
        steps_(std::move(steps)),
        levels_(weights.size()) {}

  std::vector<Tensor> run(bool allows_nibbles) {
    if (!find_levels()) return nothing();
    for (int64_t group = 128; allows_nibbles && group >= 16; group /= 2) {
      if (rows_ % group == 0 && fits(group, 15)) return as_nibbles({group, Nibbles::Steps::Exact});
    }
    return fits(rows_, 255) ? as_bytes() : nothing();
  }

 private:
  static std::vector<Tensor> nothing() {
    return std::vector(kParts, Tensor::of<int64_t>({0, 0, 0}));
  }

  bool find_levels() {
    const float* weights = weights_.data<float>();
    const float* steps = steps_.data<float>();
    for (size_t i = 0; i < levels_.size(); ++i) {
      const float level = weights[i] == 0 ? 0 : std::nearbyint(weights[i] / steps[i]);
      // Any NaN fails this.
      const bool agrees =
          std::abs(level) < kLargestLevel &&
          std::abs(level * steps[i] - weights[i]) <= kRounding * std::abs(weights[i]);
      if (!agrees) return false;
      levels_[i] = static_cast<int16_t>(level);
    }
    return true;
  }

  /// Whether each group of a column has one step, and levels within `span`. Sets `low_` and
  /// `high_`.
  bool fits(int64_t group, int span) {
    const float* steps = steps_.data<float>();
    low_.assign(rows_ / group * columns_, INT16_MAX);
    high_.assign(low_.size(), INT16_MIN);
    for (int64_t r = 0; r < rows_; ++r) {
      const int64_t top = r / group * group * columns_;
      const int64_t ends = r / group * columns_;
      for (int64_t c = 0; c < columns_; ++c) {
        const int level = levels_[r * columns_ + c];
        low_[ends + c] = std::min(low_[ends + c], level);
        high_[ends + c] = std::max(high_[ends + c], level);
        if (steps[r * columns_ + c] != steps[top + c] || high_[ends + c] - low_[ends + c] > span)
          return false;
      }
    }
    return true;
  }

  std::vector<Tensor> as_nibbles(Nibbles nibbles) const {
    const Tensor words = Tensor::zeros(DType::U32, {1, nibbles.rows_for(rows_), columns_});
    for (int64_t r = 0; r < rows_; ++r) {
      const int64_t group = r / nibbles.group;
      uint32_t* first = words.data<uint32_t>() + group * nibbles.rows_in_group() * columns_;
      uint32_t* levels = first + r % nibbles.group / Nibbles::kInWord * columns_;
      uint32_t* shifts = first + nibbles.level_words() * columns_;
      const float* steps = steps_.data<float>() + r * columns_;
      for (int64_t c = 0; c < columns_; ++c) {
        const int low = low_[group * columns_ + c];
        levels[c] |= static_cast<uint32_t>(levels_[r * columns_ + c] - low)
                     << (r % Nibbles::kInWord * 4);
        shifts[c] = std::bit_cast<uint32_t>(static_cast<float>(low));
        shifts[columns_ + c] = std::bit_cast<uint32_t>(steps[c]);
      }
    }
    std::vector<Tensor> parts = nothing();
    parts[kFindings] = Tensor::of<int64_t>({1, nibbles.group, 0});
    parts[kLevels] = words;
    return parts;
  }

  std::vector<Tensor> as_bytes() const {
    std::vector<int32_t> offsets(columns_);
    for (int64_t c = 0; c < columns_; ++c)
      offsets[c] = low_[c] < INT8_MIN || high_[c] > INT8_MAX ? low_[c] - INT8_MIN : 0;
    const Tensor bytes = Tensor::empty(DType::I8, shape_);
    const std::span<int8_t> out = bytes.values<int8_t>();
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = static_cast<int8_t>(levels_[i] - offsets[i % columns_]);
    const bool has_offsets = std::ranges::count(offsets, 0) < columns_;
    const float* steps = steps_.data<float>();
    return {Tensor::of<int64_t>({1, 0, has_offsets ? 1 : 0}), bytes,
            Tensor::of(std::vector(steps, steps + columns_)), Tensor::of(offsets)};
  }

  Shape shape_;
  int64_t columns_;
  int64_t rows_;
  Tensor weights_;
  Tensor steps_;
  std::vector<int16_t> levels_;
  /// For each group of each column.
  std::vector<int> low_;
  std::vector<int> high_;
};

}  // namespace

std::optional<Levels> levels_of(const Layer& layer, bool allows_nibbles, PassContext& context) {
  const Value weights = layer.weights;
  if (!weights.node().known) return std::nullopt;
  const Value steps = suggested_steps(weights);
  if (!steps.defined() || !is_cheap_to_evaluate(weights)) return std::nullopt;
  ir::Graph& graph = weights.graph();
  const auto search = [&] {
    return Search(reference::value_of(graph, weights.id()), reference::value_of(graph, steps.id()))
        .run(allows_nibbles);
  };
  const std::vector<ConstantPtr> parts =
      remembered(weights, allows_nibbles ? Derivation::LevelsOrNibbles : Derivation::Levels, kParts,
                 search, context);
  const Tensor findings = parts[kFindings]->tensor();
  const auto found = [&](Finding finding) { return findings.data<int64_t>()[finding]; };
  if (found(kIsFound) == 0) return std::nullopt;
  Levels result{ir::constant(graph, parts[kLevels])};
  if (found(kGroup) > 0)
    return Levels{result.levels, Nibbles{found(kGroup), Nibbles::Steps::Exact}};
  if (is_float(weights.dtype())) result.steps = ir::constant(graph, parts[kSteps]);
  if (found(kHasOffsets) != 0)
    result.offsets = ir::cast(ir::constant(graph, parts[kOffsets]), weights.dtype());
  return result;
}

}  // namespace headrace::passes
