#include "base/elements.h"
#include "ir/graph.h"

namespace headrace::ir {
namespace {

std::string attributes_text(const Node& node) {
  switch (node.prim) {
    case Prim::Constant: {
      const DType dtype = node.type.dtype;
      if (node.size() != 1 || !is_plain(dtype) || is_complex(dtype)) return "";
      return fmt::format(" {}", to_doubles(node.constant()->tensor())[0]);
    }
    case Prim::Size: return " " + node.size_value().text();
    case Prim::View:
      return fmt::format(" start={} axis={} step={}", node.view().start, node.view().axis,
                         node.view().step);
    case Prim::Pad:
      return fmt::format(" low={} interior={}", node.padding().low.text(), node.padding().interior);
    case Prim::Conv: {
      const ConvSpec& spec = node.conv();
      return fmt::format(" strides={} dilations={} low={} high={} groups={}", spec.strides,
                         spec.dilations, spec.low.text(), spec.high.text(), spec.groups);
    }
    case Prim::Extern: return " " + node.call().routine.text();
    case Prim::While: {
      std::string text = fmt::format(" {}", node.ints);
      for (const auto& [symbol, first, next] : node.nested().carried)
        text += fmt::format(" {}={} then {}", symbol.text(), first.text(), next.text());
      return text;
    }
    case Prim::Tiled: return fmt::format(" tiles={} {}", node.tiles().text(), node.ints);
    default: return node.ints.empty() ? "" : fmt::format(" {}", node.ints);
  }
}

void print(const Graph& graph, const std::string& indent, std::string& out) {
  const std::vector<bool> live = live_nodes(graph);
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!live[id] && node.prim != Prim::Param) continue;
    out += fmt::format("{}%{} = {}", indent, id, name_of(node.prim));
    if (node.fn != Fn::None) out += fmt::format(".{}", name_of(node.fn));
    for (Id input : node.inputs) out += fmt::format(" %{}", input);
    out += attributes_text(node);
    if (is_tensor_op(node.prim) || node.prim == Prim::Result) {
      out += fmt::format(" : {}{}", node.type.dtype, node.type.shape.text());
    }
    if (node.effect) out += " effect";
    if (node.origin) out += fmt::format("  # {}", node.origin->node);
    out += '\n';
    if (!is_nested(node.prim)) continue;
    for (const GraphPtr& body : node.bodies()) print(*body, indent + "    ", out);
  }
  out += indent + "return";
  for (Id id : graph.results()) out += fmt::format(" %{}", id);
  for (const Alias& alias : graph.aliases()) {
    out += fmt::format(", result {} replaces param {}", alias.result, alias.param);
  }
  out += '\n';
}

}  // namespace

std::string to_text(const Graph& graph) {
  std::string text;
  print(graph, "", text);
  return text;
}

}  // namespace headrace::ir
