#include "reference/interpreter.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/elements.h"
#include "kernels/interrupts.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using Tensors = std::vector<Tensor>;

Tensor iota(const ir::Type& type) {
  const Tensor positions = Tensor::empty(DType::I64, type.shape.fixed());
  const std::span<int64_t> values = positions.values<int64_t>();
  std::iota(values.begin(), values.end(), int64_t{0});
  return convert(positions, type.dtype);
}

/// Arithmetic on many numbers goes a part at a time, and polls in between.
Tensor map_in_parts(const Node& node, std::span<const Tensor> operands, Workers& workers) {
  constexpr int64_t kPart = 1 << 16;
  const int64_t size = operands[0].size();
  const bool only_moves = node.fn == ir::Fn::Select || node.fn == ir::Fn::Bitcast;
  if (size < 16 * kPart || only_moves || !is_plain(node.type.dtype)) {
    return map(node.fn, operands, node.type.dtype);
  }
  Tensor result = Tensor::empty(node.type.dtype, node.type.shape.fixed());
  for (int64_t first = 0; first < size; first += kPart) {
    workers.poll();
    const int64_t count = std::min(kPart, size - first);
    Tensors parts;
    for (const Tensor& x : operands) parts.push_back(kernels::elements_at(x, first, count));
    copy_elements(result, first, map(node.fn, parts, node.type.dtype), 0, count);
  }
  return result;
}

Tensor evaluate_single(const Node& node, std::span<const Tensor> in, Workers& workers) {
  const Shape shape = node.type.shape.fixed();
  switch (node.prim) {
    case Prim::Constant: return node.constant()->tensor().reshaped(shape);
    case Prim::Iota: return iota(node.type);
    case Prim::Map: return map_in_parts(node, in, workers);
    case Prim::Reshape: return in[0].reshaped(shape);
    case Prim::View: return view(in[0], shape, node.view());
    case Prim::Concat: return concat(in, node.axis());
    case Prim::Pad: return pad(in[0], in[1], shape, node.padding());
    case Prim::DynamicSlice:
      return dynamic_slice(in[0], node.axis(), *in[1].data<int64_t>(), shape);
    case Prim::DynamicUpdate:
      return dynamic_update(in[0], in[1], node.axis(), *in[2].data<int64_t>());
    case Prim::Gather: return gather(in[0], in[1], node.axis(), shape);
    case Prim::Scatter: return scatter(in[0], in[1], in[2], node.fn);
    case Prim::Reduce: return reduce(node.fn, in[0], node.reduced_axes(), shape);
    case Prim::Dot: {
      const std::optional<ir::Nibbles> nibbles = ir::nibbles_of(node);
      const Tensor right = nibbles ? weights_of(in[1], *nibbles) : convert(in[1], node.type.dtype);
      return dot(convert(in[0], node.type.dtype), right, workers);
    }
    case Prim::Conv:
      return conv(convert(in[0], node.type.dtype), convert(in[1], node.type.dtype), node.conv(),
                  shape, workers);
    case Prim::Random:
      return random(node.distribution(), node.type, *in[0].data<uint64_t>(),
                    *in[1].data<uint64_t>(), *in[2].data<uint64_t>());
    default: fail(ErrorCode::Internal, "{} has no value of its own", ir::name_of(node.prim));
  }
}

Tensors call_routine(const Node& node, std::span<const Tensor> inputs, Workers& workers) {
  try {
    Tensors outputs;
    for (const ir::Type& type : node.call().results) {
      outputs.push_back(Tensor::empty(type.dtype, type.shape.fixed()));
    }
    node.call().routine.run(inputs, outputs, workers);
    return outputs;
  } catch (const Error& error) {
    throw ir::located(error, node.origin.get());
  }
}

Tensors run_while(const Node& node, std::span<const Tensor> inputs, Workers& workers) {
  Tensors arguments(inputs.begin() + 1, inputs.end());
  for (bool proceed = *inputs[0].data<bool>(); proceed;) {
    workers.poll();
    Tensors results = run(*node.bodies()[0], arguments, workers);
    proceed = *results[0].data<bool>();
    std::move(results.begin() + 1, results.end(), arguments.begin());
  }
  arguments.resize(node.states());
  return arguments;
}

Tensors run_case(const Node& node, std::span<const Tensor> inputs, Workers& workers) {
  const std::vector<ir::GraphPtr>& branches = node.bodies();
  const int32_t index = *inputs[0].data<int32_t>();
  const bool in_range = index >= 0 && index < std::ssize(branches);
  return run(in_range ? *branches[index] : *branches.back(), inputs.subspan(1), workers);
}

Tensors run_tiled(const Node& node, std::span<const Tensor> inputs, Workers& workers) {
  const std::vector<ir::Type> types = ir::result_types(node);
  Tensors arguments(1);
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  std::vector<Tensors> parts(types.size());
  for (int64_t tile = 0; tile < node.tiles().fixed(); ++tile) {
    workers.poll();
    arguments[0] = Tensor::scalar(tile);
    const Tensors results = run(*node.bodies()[0], arguments, workers);
    for (size_t r = 0; r < parts.size(); ++r) parts[r].push_back(results[r]);
  }
  Tensors results;
  for (size_t r = 0; r < parts.size(); ++r) {
    const int axis = node.joined_axis(r);
    if (parts[r].empty()) {
      results.push_back(Tensor::zeros(types[r].dtype, types[r].shape.fixed()));
    } else {
      results.push_back(axis < 0 ? parts[r][0] : concat(parts[r], axis));
    }
  }
  return results;
}

/// Evaluates what some nodes of a graph need, and drops each value after its last use.
class Evaluation {
 public:
  explicit Evaluation(const ir::Graph& graph) : graph_(&graph) {}

  /// Asks for a node, whose value is then kept to the end.
  void demand(Id root) {
    for (std::vector<Id> pending = {root}; !pending.empty();) {
      const Id id = pending.back();
      pending.pop_back();
      if (slots_[id].uses++ > 0) continue;
      order_.push_back(id);
      const std::vector<Id>& inputs = (*graph_)[id].inputs;
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
  }

  void run(std::span<const Tensor> arguments, Workers& workers) {
    std::sort(order_.begin(), order_.end());
    for (Id id : order_) {
      workers.poll();
      const Node& node = (*graph_)[id];
      slots_[id].values = compute(node, arguments, workers);
      for (Id input : node.inputs) {
        Slot& slot = slots_[input];
        if (--slot.uses == 0) slot.values.clear();
      }
    }
  }

  const Tensor& value(Id id) const { return slots_.at(id).values.at(0); }

 private:
  struct Slot {
    int64_t uses = 0;
    Tensors values;
  };

  Tensors compute(const Node& node, std::span<const Tensor> arguments, Workers& workers) const {
    if (node.prim == Prim::Result) return {slots_.at(node.inputs[0]).values.at(node.position())};
    if (node.prim == Prim::Param) {
      HR_ASSERT(node.position() < std::ssize(arguments));
      const Tensor& argument = arguments[node.position()];
      HR_ASSERT(argument.dtype() == node.type.dtype && argument.shape() == node.shape());
      return {argument};
    }
    Tensors inputs;
    inputs.reserve(node.inputs.size());
    for (Id input : node.inputs) inputs.push_back(value(input));
    return evaluate(node, inputs, workers);
  }

  const ir::Graph* graph_;
  std::unordered_map<Id, Slot> slots_;
  std::vector<Id> order_;
};

}  // namespace

Tensors evaluate(const Node& node, std::span<const Tensor> inputs, Workers& workers) {
  switch (node.prim) {
    case Prim::Check:
      return *inputs[0].data<bool>() ? Tensors{} : call_routine(node, inputs.subspan(1), workers);
    case Prim::Extern: return call_routine(node, inputs, workers);
    case Prim::While: return run_while(node, inputs, workers);
    case Prim::Case: return run_case(node, inputs, workers);
    case Prim::Tiled: return run_tiled(node, inputs, workers);
    default: return {evaluate_single(node, inputs, workers)};
  }
}

Tensors run(const ir::Graph& graph, std::span<const Tensor> arguments, Workers& workers) {
  Evaluation evaluation(graph);
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].effect) evaluation.demand(id);
  }
  for (Id id : graph.results()) evaluation.demand(id);
  evaluation.run(arguments, workers);
  Tensors results;
  for (Id id : graph.results()) results.push_back(evaluation.value(id));
  return results;
}

Tensor value_of(const ir::Graph& graph, Id id) {
  HR_ASSERT(graph[id].known);
  Workers caller;
  Evaluation evaluation(graph);
  evaluation.demand(id);
  evaluation.run({}, caller);
  return evaluation.value(id);
}

}  // namespace headrace::reference
