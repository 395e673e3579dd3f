// A forward walk finds what is known of each value, and a backward walk then finds what each
// value's users demand of it.

#include "passes/convolutions/noise.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "base/ranks.h"
#include "base/versioned.h"
#include "ir/build.h"
#include "ir/group.h"
#include "passes/splats.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A divisor, a logarithm or a root may magnify noise by the inverse of this. It admits the usual
// normalisation, x / sqrt(variance + 1e-5).
constexpr double kMargin = 3e-3;
// Larger constants are weights, whose sign says nothing useful and whose elements may be packed.
constexpr int64_t kLargestScanned = 4096;

/// How noise in the convolutions above a value shows in it.
enum class Noise : uint8_t {
  None,
  /// Only through squares that are added, so an exact zero can only rise, and by next to nothing.
  Squared,
  /// Only through exponentials that are added or multiplied, so the relative error is small.
  Relative,
  Any,
};

struct Fact {
  double least = -kInfinity;
  Noise noise = Noise::Any;
  /// Whether a root or an exponential has gone into it, so that it has no exact value to keep.
  bool is_irrational = false;
};

/// What a value's users demand of it, from the least to the most.
enum class Demand : uint8_t {
  /// It only goes into variables. An optimiser divides a gradient by its own size plus 1e-7, which
  /// is steep, but finite, and moves a weight by less than the learning rate.
  Finite,
  Smooth,
  Exact,
};

bool is_movement(Prim prim) {
  return prim == Prim::Reshape || prim == Prim::View || prim == Prim::Concat || prim == Prim::Pad ||
         prim == Prim::DynamicSlice || prim == Prim::DynamicUpdate || prim == Prim::Gather;
}

bool may_give_exact_values(const Node& node) {
  return !is_float(node.type.dtype) || node.prim == Prim::Extern || node.prim == Prim::While ||
         node.prim == Prim::Case || ir::is_rounding(node.fn);
}

/// The noise in a sum, a maximum or a join of two values.
Noise combined(Noise a, Noise b) {
  return a == b || b == Noise::None ? a : a == Noise::None ? b : Noise::Any;
}

class Analysis {
 public:
  /// `params` has a fact for each parameter, or is empty if they are free of noise.
  Analysis(const ir::Graph& graph, const std::vector<Fact>& params)
      : graph_(graph), facts_(graph.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const bool is_given = node.prim == Prim::Param && !params.empty();
      facts_[id] = is_given ? params[node.position()] : fact_of(node);
    }
  }

  /// What is demanded of each node, given what is demanded of each result.
  std::vector<Demand> demands(const std::vector<Demand>& of_results) const {
    const std::vector<bool> live = ir::live_nodes(graph_);
    std::vector<Demand> demands(graph_.size(), Demand::Finite);
    const auto raise = [&](Id id, Demand demand) { demands[id] = std::max(demands[id], demand); };
    for (size_t r = 0; r < of_results.size(); ++r) raise(graph_.results()[r], of_results[r]);
    for (Id id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (!live[id]) continue;
      if (node.prim == Prim::Tiled) {
        const std::vector<Demand> inner = demands_of_tiles(node, demands[id]);
        for (size_t i = 0; i < node.inputs.size(); ++i) raise(node.inputs[i], inner[i]);
        continue;
      }
      for (size_t i = 0; i < node.inputs.size(); ++i)
        raise(node.inputs[i], demand_on_input(node, i, demands[id]));
    }
    return demands;
  }

 private:
  const Fact& input_fact(const Node& node, size_t i) const { return facts_[node.inputs[i]]; }

  Fact fact_of(const Node& node) const {
    Fact fact;
    bool is_noisy = node.prim == Prim::Conv;
    for (Id input : node.inputs) {
      is_noisy = is_noisy || facts_[input].noise != Noise::None;
      fact.is_irrational = fact.is_irrational || facts_[input].is_irrational;
    }
    if (is_float(node.type.dtype)) refine(node, fact);
    if (may_give_exact_values(node)) fact.is_irrational = false;
    if (!is_noisy) fact.noise = Noise::None;
    return fact;
  }

  void refine(const Node& node, Fact& fact) const {
    if (node.prim == Prim::Constant && node.size() > 0 && node.size() <= kLargestScanned &&
        node.constant()->versioned() == nullptr) {
      fact.least = std::ranges::min(to_doubles(node.constant()->tensor()));
    } else if (node.prim == Prim::Reshape || node.prim == Prim::View) {
      fact = input_fact(node, 0);
    } else if (node.prim == Prim::Concat) {
      fact.least = kInfinity;
      fact.noise = Noise::None;
      for (Id part : node.inputs) {
        fact.least = std::min(fact.least, facts_[part].least);
        fact.noise = combined(fact.noise, facts_[part].noise);
      }
    } else if (node.prim == Prim::Reduce && node.fn != Fn::Mul) {
      fact = input_fact(node, 0);
      if (node.fn == Fn::Add && fact.least < 0) fact.least = -kInfinity;
    } else if (node.prim == Prim::Map) {
      refine_map(node, fact);
    }
  }

  void refine_map(const Node& node, Fact& fact) const {
    const Fact& a = input_fact(node, 0);
    const Fact& b = facts_[node.inputs.back()];
    const bool neither_is_negative = a.least >= 0 && b.least >= 0;
    switch (node.fn) {
      case Fn::Cast:
        // Float16 turns small numbers into zero.
        if (is_float(graph_[node.inputs[0]].type.dtype)) fact = a;
        if (node.type.dtype == DType::F16) fact.least = fact.least >= 0 ? 0 : -kInfinity;
        break;
      case Fn::Abs: fact.least = 0; break;
      case Fn::Exp: fact = {0, Noise::Relative, true}; break;
      case Fn::Sqrt: fact = {std::sqrt(std::max(a.least, 0.0)), Noise::Any, true}; break;
      case Fn::Tanh:
      case Fn::Erf:
      case Fn::Erfc: fact.is_irrational = true; break;
      case Fn::Add:
      case Fn::Max:
        fact.least = node.fn == Fn::Add ? a.least + b.least : std::max(a.least, b.least);
        fact.noise = combined(a.noise, b.noise);
        break;
      case Fn::Min: fact.least = std::min(a.least, b.least); break;
      case Fn::Sub:
        if (a.noise == Noise::Squared && b.noise == Noise::None) fact.noise = Noise::Squared;
        break;
      case Fn::Mul:
      case Fn::Div:
        if (neither_is_negative) fact.least = node.fn == Fn::Mul ? a.least * b.least : 0;
        if (b.noise == Noise::None && b.least >= 0) fact.noise = a.noise;
        if (node.fn == Fn::Mul && a.noise == Noise::None && a.least >= 0) fact.noise = b.noise;
        if (node.fn == Fn::Mul && node.inputs[0] == node.inputs[1]) {
          fact.least = std::max(fact.least, 0.0);
          fact.noise = Noise::Squared;
        }
        break;
      default: break;
    }
    if (std::isnan(fact.least)) fact.least = -kInfinity;
    // A negative term could cancel the exponentials.
    if (fact.noise == Noise::Relative && fact.least < 0) fact.noise = Noise::Any;
  }

  std::vector<Demand> demands_of_tiles(const Node& tiled, Demand of_results) const {
    const ir::Graph& body = *tiled.bodies()[0];
    std::vector<Fact> params = {{.noise = Noise::None}};
    for (Id input : tiled.inputs) params.push_back(facts_[input]);
    const std::vector<Demand> inner =
        Analysis(body, params).demands(std::vector(body.results().size(), of_results));
    std::vector<Demand> demands;
    for (Id param : std::span(body.params()).subspan(1)) demands.push_back(inner[param]);
    return demands;
  }

  Demand demand_on_input(const Node& node, size_t input, Demand demand) const {
    // A Tiled collects the demands on its results, and any other nested node ignores them.
    if (node.prim == Prim::Result) return demand;
    if (node.prim == Prim::Extern && node.call().routine.name() == kSumOverRanks) return demand;
    if (node.prim == Prim::Map && node.type.dtype == DType::Bool)
      return only_tests_finiteness(node) ? Demand::Finite : demand_through_comparison(node, demand);
    if (node.prim == Prim::Map && node.fn == Fn::Select && input == 0)
      return branches_meet(node) ? Demand::Finite : Demand::Exact;
    if (!is_float(node.type.dtype) || !is_float(graph_[node.inputs[input]].type.dtype))
      return Demand::Exact;
    if (node.prim == Prim::Dot || node.prim == Prim::Conv)
      return demand == Demand::Exact && is_rounding(node) ? Demand::Smooth : demand;
    const bool is_smooth = is_movement(node.prim) || node.prim == Prim::Reduce ||
                           (node.prim == Prim::Scatter && node.fn != Fn::Div) ||
                           (node.prim == Prim::Map && is_smooth_in(node, input, demand));
    return is_smooth ? demand : Demand::Exact;
  }

  // A bool is harmless only as the condition of a Select whose branches meet, and such a Select
  // demands the least of it.
  static Demand demand_through_comparison(const Node& node, Demand demand) {
    const bool is_order = node.fn == Fn::Lt || node.fn == Fn::Le;
    return is_order && demand == Demand::Finite ? Demand::Finite : Demand::Exact;
  }

  bool is_smooth_in(const Node& node, size_t input, Demand demand) const {
    const Fact& x = input_fact(node, input);
    const bool is_clear_of_zero = x.least >= kMargin || x.noise == Noise::Relative ||
                                  (x.least > 0 && demand == Demand::Finite);
    switch (node.fn) {
      case Fn::Neg:
      case Fn::Abs:
      case Fn::Exp:
      case Fn::Expm1:
      case Fn::Sin:
      case Fn::Cos:
      case Fn::Atan:
      case Fn::Sinh:
      case Fn::Cosh:
      case Fn::Tanh:
      case Fn::Asinh:
      case Fn::Erf:
      case Fn::Erfc:
      case Fn::Cast:
      case Fn::Add:
      case Fn::Sub:
      case Fn::Mul:
      case Fn::Min:
      case Fn::Max:
      case Fn::Select: return true;
      case Fn::Div: return input == 0 || is_clear_of_zero;
      case Fn::Log: return is_clear_of_zero;
      case Fn::Log1p: return x.least + 1 >= kMargin;
      case Fn::Pow: return input_fact(node, 0).least >= kMargin;
      case Fn::Sqrt:
        return is_clear_of_zero ||
               (x.noise == Noise::Squared && (x.least >= 0 || demand == Demand::Finite));
      default: return false;
    }
  }

  /// Whether a comparison is `x != x` or `x < infinity`, or the like, which noise does not change.
  bool only_tests_finiteness(const Node& node) const {
    if (node.inputs.size() != 2 || !is_float(graph_[node.inputs[0]].type.dtype)) return false;
    return node.inputs[0] == node.inputs[1] || std::ranges::any_of(node.inputs, [&](Id input) {
             return std::isinf(splat_at(graph_, input).value_or(0));
           });
  }

  /// Whether a Select's branches are equal where its condition changes, as a leaky ReLU's are.
  bool branches_meet(const Node& select) const {
    const Node& condition = graph_[select.inputs[0]];
    if (condition.prim != Prim::Map || (condition.fn != Fn::Lt && condition.fn != Fn::Le))
      return false;
    const std::span<const Id> branches = std::span(select.inputs).subspan(1);
    if (std::ranges::is_permutation(branches, condition.inputs)) return true;
    for (int side : {0, 1}) {
      const Id x = condition.inputs[side];
      if (splat_at(graph_, condition.inputs[1 - side]) == 0 && vanishes_with(branches[0], x) &&
          vanishes_with(branches[1], x))
        return true;
    }
    return false;
  }

  /// Whether a value is plainly zero wherever `x` is.
  bool vanishes_with(Id id, Id x, int depth = 4) const {
    if (id == x || splat_at(graph_, id) == 0) return true;
    const Node& node = graph_[id];
    if (node.prim != Prim::Map || depth == 0) return false;
    const auto vanishes = [&](Id input) { return vanishes_with(input, x, depth - 1); };
    const bool keeps_zero =
        node.fn == Fn::Mul || node.fn == Fn::Neg || node.fn == Fn::Expm1 || node.fn == Fn::Tanh;
    return keeps_zero && std::ranges::any_of(node.inputs, vanishes);
  }

  /// Whether TensorFlow's own result of a product is known to be rounded, so that no program can
  /// rely on its last bits.
  bool is_rounding(const Node& product) const {
    return std::ranges::any_of(product.inputs, [&](Id input) {
      return facts_[input].is_irrational || are_learnt_weights(ir::source_of(graph_, input));
    });
  }

  bool are_learnt_weights(Id id) const {
    const Node& node = graph_[id];
    if (node.prim != Prim::Constant) return false;
    const Versioned* versioned = node.constant()->versioned();
    return versioned != nullptr ? versioned->looks_learnt()
                                : looks_learnt(node.constant()->tensor());
  }

  const ir::Graph& graph_;
  std::vector<Fact> facts_;
};

}  // namespace

bool looks_learnt(const Tensor& weights) {
  const int64_t count = std::min(weights.size(), kLargestScanned);
  int64_t positive = 0;
  int64_t negative = 0;
  for (double weight : to_doubles(Tensor::borrow(weights.dtype(), {count}, weights.raw()))) {
    if (weight * 256 != std::trunc(weight * 256)) ++(weight > 0 ? positive : negative);
  }
  return 8 * std::min(positive, negative) >= count;
}

std::vector<bool> tolerates_noise(const ir::Graph& graph, bool results_are_final) {
  std::vector<Demand> of_results;
  for (Id id : graph.results()) {
    const bool is_harmless = results_are_final && is_float(graph[id].type.dtype);
    of_results.push_back(is_harmless ? Demand::Smooth : Demand::Exact);
  }
  for (const ir::Alias& alias : graph.aliases()) {
    if (of_results[alias.result] == Demand::Smooth) of_results[alias.result] = Demand::Finite;
  }
  std::vector<bool> tolerant;
  for (Demand demand : Analysis(graph, {}).demands(of_results))
    tolerant.push_back(demand != Demand::Exact);
  return tolerant;
}

}  // namespace headrace::passes
