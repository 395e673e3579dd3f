// Effects, library calls and nested graphs.

#include <algorithm>

#include "ir/build_node.h"
#include "ir/headroom.h"
#include "ir/nibbles.h"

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

/// A shape that changes in a loop, or that differs between branches, is compared when the plan
/// runs.
void require_fit(const Graph& body, std::span<const Id> ids, std::span<const Value> values,
                 int definition = -1) {
  require(ids.size() == values.size(), "a nested graph has {} parameters or results, expected {}",
          ids.size(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Type& type = body[ids[i]].type;
    const bool varies = definition >= 0 && type.shape.definition() >= definition;
    require(type.dtype == values[i].dtype() && (varies ? std::ssize(type.shape) == values[i].rank()
                                                       : type.shape == values[i].extents()),
            "a nested graph has {}{} where its caller has {}{}", type.dtype, type.shape,
            values[i].dtype(), values[i].extents());
  }
}

void verify_loop(const Node& node, const Values& inputs) {
  const Graph& body = *node.bodies()[0];
  const int definition = node.own_definition();
  const Type flag{DType::Bool, {}};
  require(
      !body.results().empty() && inputs[0].type() == flag && body[body.results()[0]].type == flag,
      "a loop's condition must be a bool scalar");
  require_fit(body, body.params(), std::span(inputs).subspan(1), definition);
  require(std::ssize(body.results()) == node.states() + 1, "a loop's body gives too few results");
  for (int s = 0; s < node.states(); ++s) {
    const Type& taken = body[body.params()[s]].type;
    const Type& given = body[body.results()[s + 1]].type;
    const bool varies = definition >= 0 && taken.shape.definition() == definition;
    require(taken.dtype == given.dtype && (varies || taken.shape == given.shape),
            "a loop's body takes {}{} but gives {}{}", taken.dtype, taken.shape, given.dtype,
            given.shape);
  }
}

void verify_choice(const Node& node, const Values& inputs) {
  require(inputs[0].type() == Type{DType::I32, {}}, "a branch index must be an int32 scalar");
  const std::vector<Type> types = result_types(node);
  for (const GraphPtr& body : node.bodies()) {
    require_fit(*body, body->params(), std::span(inputs).subspan(1));
    const auto fits = [&](const Type& type, Id id) {
      const bool varies =
          node.own_definition() >= 0 && type.shape.definition() == node.own_definition();
      return varies ? type.dtype == (*body)[id].type.dtype : type == (*body)[id].type;
    };
    require(std::ranges::equal(types, body->results(), fits), "the branches give different types");
  }
}

// `inputs` are laid out as in the node.
Value add_nested(Graph& graph, Prim prim, Shape ints, Bodies bodies, const Values& inputs) {
  HR_ASSERT(!bodies.graphs.empty());
  Node node{.prim = prim, .ints = std::move(ints), .attr = std::move(bodies)};
  if (prim == Prim::While) verify_loop(node, inputs);
  if (prim == Prim::Case) verify_choice(node, inputs);
  if (prim == Prim::Tiled) {
    // The tiles run side by side, and so cannot share the registers of found sizes.
    const Graph& body = *node.bodies()[0];
    HR_ASSERT(!node.tiles().is(0) && node.ints.size() == body.results().size() &&
              !body.params().empty() && !body.first_definition());
    require_fit(body, std::span(body.params()).subspan(1), inputs);
  }
  node.effect =
      node.own_definition() >= 0 || std::ranges::any_of(node.bodies(), &Graph::has_effects);
  return add_node(graph, std::move(node), inputs);
}

void throw_error(std::span<const Tensor> /*details*/, const std::string& message, ErrorCode code) {
  throw Error(code, message);
}

}  // namespace

void check(Value ok, const Values& details, Routine thrower) {
  require(ok.dtype() == DType::Bool, "a condition must be bool, not {}", ok.dtype());
  if (splat_of(ok) == 1 || ok.count().is(0)) return;
  Values inputs = details;
  inputs.insert(inputs.begin(), reduce_all(Fn::And, ok));
  add_node(ok.graph(),
           {.prim = Prim::Check,
            .attr = std::make_shared<const Call>(Call{std::move(thrower), {}}),
            .effect = true},
           inputs);
}

void check(Value ok, std::string message, ErrorCode code) {
  check(ok, {}, Routine("fail", throw_error, std::move(message), code));
}

Values call(Graph& graph, Call callee, const Values& inputs, bool effect) {
  effect = effect || callee.definition >= 0;
  return results_of(add_node(graph,
                             {.prim = Prim::Extern,
                              .attr = std::make_shared<const Call>(std::move(callee)),
                              .effect = effect},
                             inputs));
}

Values while_loop(Value proceed, const Values& state, const Values& invariants, GraphPtr body,
                  int64_t trips) {
  return while_loop(proceed, state, invariants, std::move(body), trips, {});
}

Values while_loop(Value proceed, const Values& state, const Values& invariants, GraphPtr body,
                  int64_t trips, std::vector<CarriedSize> carried) {
  Values inputs = {proceed};
  inputs.insert(inputs.end(), state.begin(), state.end());
  inputs.insert(inputs.end(), invariants.begin(), invariants.end());
  const int definition = carried.empty() ? -1 : carried[0].symbol.definition();
  return results_of(add_nested(
      proceed.graph(), Prim::While, {std::ssize(state), trips},
      {.graphs = {std::move(body)}, .definition = definition, .carried = std::move(carried)},
      inputs));
}

Values choose(Value index, const Values& operands, std::vector<GraphPtr> branches) {
  return choose(index, operands, std::move(branches), {}, -1);
}

Values choose(Value index, const Values& operands, std::vector<GraphPtr> branches,
              std::vector<Type> results, int definition) {
  Values inputs = operands;
  inputs.insert(inputs.begin(), cast(index, DType::I32));
  return results_of(add_nested(
      index.graph(), Prim::Case, {},
      {.graphs = std::move(branches), .definition = definition, .results = std::move(results)},
      inputs));
}

Values tiled(Graph& graph, const Extent& count, const Values& operands, GraphPtr body,
             const Shape& axes) {
  return results_of(add_nested(graph, Prim::Tiled, axes,
                               {.graphs = {std::move(body)}, .tiles = count}, operands));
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
    case Prim::Dot:
      if (const std::optional<Nibbles> nibbles = nibbles_of(node))
        return dot(inputs[0], inputs[1], *nibbles);
      return with_headroom_of(node, dot(inputs[0], inputs[1], node.type.dtype));
    case Prim::Conv:
      return with_headroom_of(node, conv(inputs[0], inputs[1], node.conv(), node.type.dtype));
    case Prim::Random:
      return random(node.distribution(), node.type, inputs[0], inputs[1], inputs[2]);
    case Prim::While:
    case Prim::Case:
    case Prim::Tiled: return add_nested(graph, node.prim, node.ints, node.nested(), inputs);
    case Prim::Check:
      if (splat_of(inputs[0]) == 1) return inputs[0];
      [[fallthrough]];
    default: HR_ASSERT(node.prim != Prim::Param); return add_node(graph, node, inputs);
  }
}

Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments) {
  require_fit(callee, callee.params(), arguments);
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
