// Strings get no generated code, so the primitives on them become library calls. A broadcast of one
// string is passed as that string.
//
//   before:  y = select(c, broadcast("none"), x)
//   after:   y = call select_strings(c, "none", x)
//
// Precondition: none.

#include "passes/call_string_routines.h"

#include "kernels/text/primitives.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Node;
using ir::Prim;
using ir::Values;
using kernels::Inputs;
using kernels::Outputs;

void view(Inputs in, Outputs out, Workers& workers, const ir::ViewMap& map) {
  kernels::view_strings(in[0], map.start, map.axis, map.step, out[0], workers);
}
void concat(Inputs in, Outputs out, Workers& workers, int axis) {
  kernels::concat_strings(in, axis, out[0], workers);
}
void pad(Inputs in, Outputs out, Workers& workers, const Shape& low, const Shape& interior) {
  kernels::pad_strings(in[0], in[1], low, interior, out[0], workers);
}
void gather(Inputs in, Outputs out, Workers& workers, int axis) {
  kernels::gather_strings(in[0], in[1], axis, out[0], workers);
}
void scatter(Inputs in, Outputs out, Workers& workers, bool appends) {
  kernels::scatter_strings(in[0], in[1], in[2], appends, out[0], workers);
}
void select(Inputs in, Outputs out, Workers& workers) {
  kernels::select_strings(in[0], in[1], in[2], out[0], workers);
}
void compare(Inputs in, Outputs out, Workers& workers, bool negates) {
  kernels::compare_strings(in[0], in[1], negates, out[0], workers);
}
void join(Inputs in, Outputs out, Workers& workers) {
  kernels::join_strings(in, "", out[0], workers);
}

std::optional<Routine> routine_for(const Node& node) {
  switch (node.prim) {
    case Prim::View: return Routine("view_strings", view, node.view());
    case Prim::Concat: return Routine("concat_strings", concat, node.axis());
    case Prim::Pad:
      return Routine("pad_strings", pad, node.padding().low.fixed(), node.padding().interior);
    case Prim::Gather: return Routine("gather_strings", gather, node.axis());
    case Prim::Scatter: return Routine("scatter_strings", scatter, node.fn == Fn::Add);
    case Prim::Map:
      if (node.fn == Fn::Select) return Routine("select_strings", select);
      if (node.fn == Fn::Add) return Routine("join_strings", join);
      return Routine("compare_strings", compare, node.fn == Fn::Ne);
    default: return std::nullopt;
  }
}

/// The one string of which node `id` is a broadcast, or else `id`.
ir::Id without_broadcast(const ir::Graph& graph, ir::Id id) {
  const Node& node = graph[id];
  const bool repeats = node.type.dtype == DType::String && node.prim == Prim::View &&
                       graph[node.inputs[0]].count.is(1);
  return repeats ? node.inputs[0] : id;
}

bool works_on_strings(const ir::Graph& graph, const Node& node) {
  if (!ir::is_tensor_op(node.prim) || node.inputs.empty()) return false;
  return node.type.dtype == DType::String || graph[node.inputs[0]].type.dtype == DType::String;
}

}  // namespace

ir::GraphPtr call_string_routines(const ir::GraphPtr& graph) {
  ir::Id first = 0;
  while (first < graph->size() && !works_on_strings(*graph, (*graph)[first])) ++first;
  if (first == graph->size()) return graph;
  const auto rule = [&](ir::Graph& out, ir::Id id, const Values& copies) {
    const Node& node = (*graph)[id];
    const std::optional<Routine> routine =
        works_on_strings(*graph, node) ? routine_for(node) : std::nullopt;
    if (!routine) return Values();
    Values inputs;
    for (const ir::Id input : node.inputs) {
      const bool may_repeat =
          node.prim == Prim::Map || (node.prim == Prim::Scatter && inputs.empty());
      inputs.push_back(copies[may_repeat ? without_broadcast(*graph, input) : input]);
    }
    return ir::call(out, {*routine, {node.type}}, inputs);
  };
  return rewrite_with_copies(*graph, ir::live_nodes(*graph), rule);
}

}  // namespace headrace::passes
