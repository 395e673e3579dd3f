// Effects, library calls and nested graphs.

#include <algorithm>

#include "ir/build_node.h"

namespace headrace::ir {
namespace {

Values results_of(Value call) {
  Values results;
  for (Type& type : result_types(call.node())) {
    results.push_back(add_node(
        call.graph(),
        {.prim = Prim::Result, .type = std::move(type), .ints = {std::ssize(results)}}, {call}));
  }
  return results;
}

void require_fit(const Graph& body, const std::vector<Id>& ids, size_t skipped,
                 std::span<const Value> values) {
  require(ids.size() == skipped + values.size(),
          "a nested graph has {} parameters or results, expected {}", ids.size(),
          skipped + values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Type& type = body[ids[skipped + i]].type;
    require(type.dtype == values[i].dtype() && type.shape == values[i].extents(),
            "a nested graph has {}{} where its caller has {}{}", type.dtype, type.shape,
            values[i].dtype(), values[i].extents());
  }
}

// `inputs` are laid out as in the node.
Value add_nested(Graph& graph, Prim prim, Shape ints, std::vector<GraphPtr> bodies,
                 const Values& inputs) {
  HR_ASSERT(!bodies.empty());
  Node node{.prim = prim, .ints = std::move(ints)};
  const Graph& first = *bodies[0];
  const std::span<const Value> operands = std::span(inputs).subspan(prim == Prim::Tiled ? 0 : 1);
  for (const GraphPtr& body : bodies) {
    require_fit(*body, body->params(), prim == Prim::Tiled ? 1 : 0, operands);
    const auto same_type = [&](Id a, Id b) { return first[a].type == (*body)[b].type; };
    require(std::ranges::equal(first.results(), body->results(), same_type),
            "the branches give different types");
  }
  if (prim == Prim::While) {
    const Type flag{DType::Bool, {}};
    require_fit(first, first.results(), 1, operands.first(node.states()));
    require(inputs[0].type() == flag && first[first.results()[0]].type == flag,
            "a loop's condition must be a bool scalar");
  }
  if (prim == Prim::Case)
    require(inputs[0].type() == Type{DType::I32, {}}, "a branch index must be an int32 scalar");
  if (prim == Prim::Tiled)
    HR_ASSERT(node.tiles() > 0 && node.ints.size() == first.results().size() + 1);
  node.effect =
      std::ranges::any_of(bodies, [](const GraphPtr& body) { return body->has_effects(); });
  node.attr = Bodies{std::move(bodies)};
  return add_node(graph, std::move(node), inputs);
}

}  // namespace

void check(Value ok, const Values& details, std::function<void(std::span<const Tensor>)> thrower) {
  require(ok.dtype() == DType::Bool, "a condition must be bool, not {}", ok.dtype());
  if (splat_of(ok) == 1 || ok.count().is(0)) return;
  Values inputs = details;
  inputs.insert(inputs.begin(), reduce_all(Fn::And, ok));
  auto run = [thrower = std::move(thrower)](std::span<const Tensor> given, std::span<Tensor>,
                                            Workers&) { thrower(given); };
  add_node(ok.graph(),
           {.prim = Prim::Check,
            .attr = std::make_shared<const Routine>(Routine{"check", std::move(run), {}}),
            .effect = true},
           inputs);
}

void check(Value ok, std::string message, ErrorCode code) {
  check(ok, {}, [message = std::move(message), code](std::span<const Tensor>) {
    throw Error(code, message);
  });
}

Values call(Graph& graph, Routine routine, const Values& inputs, bool effect) {
  return results_of(add_node(graph,
                             {.prim = Prim::Extern,
                              .attr = std::make_shared<const Routine>(std::move(routine)),
                              .effect = effect},
                             inputs));
}

Values while_loop(Value proceed, const Values& state, const Values& invariants, GraphPtr body,
                  int64_t trips) {
  Values inputs = {proceed};
  inputs.insert(inputs.end(), state.begin(), state.end());
  inputs.insert(inputs.end(), invariants.begin(), invariants.end());
  return results_of(add_nested(proceed.graph(), Prim::While, {std::ssize(state), trips},
                               {std::move(body)}, inputs));
}

Values choose(Value index, const Values& operands, std::vector<GraphPtr> branches) {
  Values inputs = operands;
  inputs.insert(inputs.begin(), cast(index, DType::I32));
  return results_of(add_nested(index.graph(), Prim::Case, {}, std::move(branches), inputs));
}

Values tiled(Graph& graph, int64_t count, const Values& operands, GraphPtr body,
             const Shape& axes) {
  return results_of(
      add_nested(graph, Prim::Tiled, joined({count}, axes), {std::move(body)}, operands));
}

Value rebuild(Graph& graph, const Node& node, const Values& inputs) {
  const Extents& shape = node.type.shape;
  switch (node.prim) {
    case Prim::Constant: return constant(graph, node.constant());
    case Prim::Size: return integer(graph, DType::I64, node.size_value());
    case Prim::Iota: return iota(graph, node.type.dtype, shape);
    case Prim::Map:
      if (node.fn == Fn::Cast) return cast(inputs[0], node.type.dtype);
      return node.fn == Fn::Bitcast ? bitcast(inputs[0], node.type.dtype) : map(node.fn, inputs);
    case Prim::Reshape: return reshape(inputs[0], shape);
    case Prim::View: return view(inputs[0], shape, node.view());
    case Prim::Concat: return concat(inputs, node.axis());
    case Prim::Pad:
      return pad(inputs[0], node.padding().low, node.padding().high, inputs[1],
                 node.padding().interior);
    case Prim::DynamicSlice:
      return dynamic_slice(inputs[0], node.axis(), inputs[1], shape[node.axis()]);
    case Prim::DynamicUpdate: return dynamic_update(inputs[0], inputs[1], node.axis(), inputs[2]);
    case Prim::Gather: return gather(inputs[0], inputs[1], node.axis());
    case Prim::Scatter: return scatter(inputs[0], inputs[1], inputs[2], node.fn);
    case Prim::Reduce: {
      Shape axes;
      for (int back = node.reduced_axes(); back > 0; --back) axes.push_back(-back);
      return reduce(node.fn, inputs[0], axes);
    }
    case Prim::Dot: return dot(inputs[0], inputs[1]);
    case Prim::Conv: return conv(inputs[0], inputs[1], node.conv());
    case Prim::Random:
      return random(node.distribution(), node.type, inputs[0], inputs[1], inputs[2]);
    case Prim::While:
    case Prim::Case:
    case Prim::Tiled: return add_nested(graph, node.prim, node.ints, node.bodies(), inputs);
    case Prim::Check:
      if (splat_of(inputs[0]) == 1) return inputs[0];
      [[fallthrough]];
    default: HR_ASSERT(node.prim != Prim::Param); return add_node(graph, node, inputs);
  }
}

Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments) {
  require_fit(callee, callee.params(), 0, arguments);
  const OriginPtr outer = graph.origin();
  const std::vector<bool> live = live_nodes(callee);
  Values copies(callee.size());
  for (Id id = 0; id < callee.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = callee[id];
    Values inputs;
    for (Id input : node.inputs) inputs.push_back(copies[input]);
    graph.set_origin(node.origin ? node.origin : outer);
    copies[id] =
        node.prim == Prim::Param ? arguments[node.position()] : rebuild(graph, node, inputs);
  }
  graph.set_origin(outer);
  Values results;
  for (Id id : callee.results()) results.push_back(copies[id]);
  return results;
}

}  // namespace headrace::ir
