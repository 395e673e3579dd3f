#include "lower/stages/sizes.h"

#include <algorithm>
#include <unordered_map>

#include "base/elements.h"
#include "ir/key.h"
#include "lower/stages/known.h"
#include "reference/interpreter.h"

namespace headrace::lower {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;

constexpr size_t kMostNodes = 256;

/// `fn` as ir/fn.h defines it for integers and bools, if extents can express that.
std::optional<Extent> apply(Fn fn, DType dtype, const Extent& a, const Extent& b) {
  const bool is_bool = dtype == DType::Bool;
  const bool is_found = a.depends_on_data() || b.depends_on_data();
  if (is_found && fn == Fn::Min) return lesser(a, b);
  if (is_found && fn == Fn::Max) return greater(a, b);
  switch (fn) {
    case Fn::Cast: return is_bool ? Extent(!has_value(a, 0)) : a;
    case Fn::Neg: return -a;
    case Fn::Abs: return a < 0 ? -a : a;
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::Div:
    case Fn::Rem: {
      if (b <= 0) return std::nullopt;
      const Extent quotient = a < 0 ? -(-a / b) : a / b;
      return fn == Fn::Div ? quotient : a - quotient * b;
    }
    // Where either answer is possible and one always holds, that one is taken.
    case Fn::Min: return always_at_most(b, a) || b < a ? b : a;
    case Fn::Max: return always_at_most(a, b) || a < b ? b : a;
    case Fn::Eq: return has_value(a, b);
    case Fn::Ne: return !has_value(a, b);
    case Fn::Lt: return a < b;
    case Fn::Le: return a <= b;
    case Fn::Not: return is_bool ? std::optional(1 - a) : std::nullopt;
    case Fn::And: return is_bool ? std::optional(a * b) : std::nullopt;
    case Fn::Or: return is_bool ? std::optional(a + b - a * b) : std::nullopt;
    default: return std::nullopt;
  }
}

using Counters = std::unordered_map<Id, Extent>;

class Reader {
 public:
  /// `counters` is null unless the value is to serve as sizes.
  Reader(ir::Graph& graph, const Counters* counters) : graph_(graph), counters_(counters) {}

  std::optional<Extents> read(Id root) {
    const std::vector<Id> ids = ir::nodes_beneath(graph_, root, [&](Id id) {
      return graph_[id].known || !may_hold_sizes(graph_[id].type) ||
             graph_[id].prim == Prim::Result;
    });
    const auto fits = [&](Id id) { return may_hold_sizes(graph_[id].type); };
    if (ids.size() > kMostNodes || !std::ranges::all_of(ids, fits)) return std::nullopt;
    for (Id id : ids) {
      std::optional<Extents> elements = elements_of(id);
      if (!elements) return std::nullopt;
      // Arithmetic that would wrap is left to the kernels.
      const auto wraps = [&](const Extent& x) { return may_wrap(x); };
      if (graph_[id].type.dtype == DType::I32 && std::ranges::any_of(*elements, wraps))
        return std::nullopt;
      values_[id] = *std::move(elements);
    }
    return values_.at(root);
  }

 private:
  // A sum of sizes that depend on data is a count of elements, which TensorFlow's int32 holds too.
  bool may_wrap(const Extent& x) const {
    if (!x.depends_on_data()) return x < INT32_MIN || x > INT32_MAX;
    const auto is_product = [](const Extent::Term& term) {
      return term.atoms.size() > 1 || std::abs(term.coefficient) > 1;
    };
    return std::abs(x.constant_term()) > INT32_MAX / 2 ||
           (counters_ == nullptr && std::ranges::any_of(x.terms(), is_product));
  }

  const Extents& input(const Node& node, size_t i) const { return values_.at(node.inputs[i]); }

  std::optional<Extents> elements_of(Id id) const {
    const Node& node = graph_[id];
    if (node.known) {
      const std::optional<Tensor> tensor = known_tensor({&graph_, id});
      return tensor ? std::optional(Extents(to_ints(*tensor))) : std::nullopt;
    }
    switch (node.prim) {
      case Prim::Param:
        if (counters_ == nullptr || !counters_->contains(id)) return std::nullopt;
        return Extents{counters_->at(id)};
      case Prim::Size: return Extents{node.size_value()};
      case Prim::Map: return mapped(node);
      case Prim::Reduce: return reduced(node);
      case Prim::Reshape: return input(node, 0);
      case Prim::View:
      case Prim::Concat:
      case Prim::Pad: return moved(node, -1);
      case Prim::DynamicSlice:
      case Prim::Gather: return moved(node, 1);
      case Prim::DynamicUpdate: return moved(node, 2);
      case Prim::Scatter: return node.fn == Fn::None ? moved(node, 1) : combined(node);
      default: return std::nullopt;
    }
  }

  std::optional<Extents> mapped(const Node& node) const {
    Extents result;
    for (int64_t i = 0; i < node.size(); ++i) {
      const Extent& a = input(node, 0)[i];
      const std::optional<Extent> element =
          node.fn == Fn::Select
              ? input(node, a.is(0) ? 2 : 1)[i]
              : apply(node.fn, node.type.dtype, a, input(node, node.inputs.size() - 1)[i]);
      if (!element) return std::nullopt;
      result.push_back(*element);
    }
    return result;
  }

  std::optional<Extents> reduced(const Node& node) const {
    const Extents& terms = input(node, 0);
    const size_t length = terms.size() / node.size();
    Extents result;
    for (size_t i = 0; i < terms.size(); ++i) {
      const std::optional<Extent> total =
          i % length == 0 ? terms[i] : apply(node.fn, node.type.dtype, result.back(), terms[i]);
      if (!total) return std::nullopt;
      if (i % length == 0) result.emplace_back();
      result.back() = *total;
    }
    return result;
  }

  std::optional<Extents> combined(const Node& scatter) const {
    Extents result = input(scatter, 0);
    const Extents& rows = input(scatter, 1);
    if (!rows.is_fixed()) return std::nullopt;
    const int64_t height = scatter.shape()[0];
    const int64_t width = scatter.size() / height;
    for (int64_t i = 0; i < std::ssize(rows) * width; ++i) {
      const int64_t row = rows[i / width].fixed();
      if (row < 0 || row >= height) continue;
      Extent& element = result[row * width + i % width];
      const std::optional<Extent> total =
          apply(scatter.fn, scatter.type.dtype, element, input(scatter, 2)[i]);
      if (!total) return std::nullopt;
      element = *total;
    }
    return result;
  }

  /// The interpreter moves the elements' numbers, and the elements follow. Input `indices` says
  /// where they go, and must be fixed.
  std::optional<Extents> moved(Node node, int indices) const {
    Extents elements;
    std::vector<Tensor> operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Extents& given = input(node, i);
      if (i == indices && !given.is_fixed()) return std::nullopt;
      Shape numbers = i == indices ? given.fixed() : Shape();
      for (size_t k = 0; i != indices && k < given.size(); ++k) {
        numbers.push_back(std::ssize(elements));
        elements.push_back(given[k]);
      }
      operands.push_back(Tensor::of(numbers, graph_[node.inputs[i]].shape()));
    }
    node.type.dtype = DType::I64;
    Workers caller;
    Extents result;
    for (int64_t number : to_ints(reference::evaluate(node, operands, caller)[0]))
      result.push_back(elements[number]);
    return result;
  }

  ir::Graph& graph_;
  const Counters* counters_;
  std::unordered_map<Id, Extents> values_;
};

std::optional<Extents> read_elements(Value value, const Counters* counters) {
  const Node& node = value.node();
  const bool may_count = counters != nullptr && !counters->empty();
  if ((!node.follows_from_sizes && !may_count) || !may_hold_sizes(node.type)) return std::nullopt;
  try {
    return Reader(value.graph(), counters).read(value.id());
  } catch (const Undecidable&) {
    return std::nullopt;
  } catch (const Error& error) {
    // An int64 overflowed, which the kernels do as TensorFlow does.
    if (error.code() != ErrorCode::ResourceExhausted) throw;
    return std::nullopt;
  }
}

}  // namespace

bool may_hold_sizes(const ir::Type& type) {
  return (type.dtype == DType::I32 || type.dtype == DType::I64 || type.dtype == DType::Bool) &&
         type.shape.is_fixed() && element_count(type.shape) <= kMostSizes;
}

std::optional<Extents> open_elements(Value value) { return read_elements(value, nullptr); }

std::optional<Extents> read_as_sizes(Value value, const Counters& counters) {
  return read_elements(value, &counters);
}

Value tensor_of_sizes(ir::Graph& graph, const ir::Type& type, const Extents& elements) {
  const Value vector = ir::integers(graph, type.dtype, elements);
  if (vector.prim() != Prim::Constant) return ir::reshape(vector, type.shape);
  return ir::constant(graph, vector.node().constant()->tensor().reshaped(type.shape.fixed()));
}

void fix_sizes_beneath(Value value) {
  const ir::Graph& graph = value.graph();
  for (Id id : ir::nodes_beneath(graph, value.id(), [&](Id id) { return graph[id].known; })) {
    const Node& node = graph[id];
    ir::extents_in(node).fixed();
    if (ir::is_nested(node.prim)) {
      for (const ir::GraphPtr& body : node.bodies()) ir::fix_extents(*body);
    }
  }
}

}  // namespace headrace::lower
