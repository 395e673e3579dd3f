#include "engine/plan/describe.h"

#include <algorithm>

#include "ir/nibbles.h"

namespace headrace::engine {
namespace {

using ir::Prim;

bool has_loop(const ir::Graph& graph) {
  for (ir::Id id = 0; id < graph.size(); ++id) {
    if (graph[id].prim == Prim::While) return true;
  }
  return false;
}

/// Tiles take their name from the loop, the convolution or the product that they stand for.
std::string kind_of_tiles(const ir::Node& tiled) {
  const std::string op = tiled.origin ? tiled.origin->op : "";
  if (op == "Einsum" || op.find("MatMul") != std::string::npos) return "matmul";
  return has_loop(*tiled.bodies()[0]) ? "loop" : "convolution";
}

std::string kind_of(const ir::Graph& graph, const ir::Group& group) {
  switch (graph[group.anchor].prim) {
    case Prim::Dot: return "matmul";
    case Prim::Concat: return "concat";
    case Prim::Scatter:
    case Prim::DynamicUpdate: return "scatter";
    case Prim::While: return "loop";
    case Prim::Tiled: return kind_of_tiles(graph[group.anchor]);
    case Prim::Case: return "case";
    default: break;
  }
  if (group.kind == ir::Group::Kind::Library) return "extern";
  const bool reduces =
      std::ranges::any_of(group.members, [&](ir::Id id) { return graph[id].prim == Prim::Reduce; });
  return reduces ? "reduction" : "eltwise";
}

double flops_of(const ir::Graph& graph, const ir::Node& node) {
  const auto size = static_cast<double>(node.count.example());
  if (node.prim == Prim::Tiled || node.prim == Prim::While) {
    const ir::Graph& body = *node.bodies()[0];
    double flops = 0;
    for (ir::Id id = 0; id < body.size(); ++id) flops += flops_of(body, body[id]);
    return flops * static_cast<double>(node.prim == Prim::While ? std::max<int64_t>(node.trips(), 0)
                                                                : node.tiles().example());
  }
  if (node.prim == Prim::Dot)
    return 2 * size * static_cast<double>(graph[node.inputs[0]].type.shape[2].example());
  if (node.prim == Prim::Conv) {
    const auto outputs = static_cast<double>(node.type.shape.back().example());
    return 2 * size * static_cast<double>(graph[node.inputs[1]].count.example()) / outputs;
  }
  if (!is_float(node.type.dtype)) return 0;
  if (node.prim == Prim::Reduce) return static_cast<double>(graph[node.inputs[0]].count.example());
  return node.prim == Prim::Map ? size : 0;
}

std::vector<Extents> shapes_of(const ir::Graph& graph, const ir::Group& group) {
  const ir::Node& anchor = graph[group.anchor];
  if (anchor.prim == Prim::Dot) {
    const Extents& left = graph[anchor.inputs[0]].type.shape;
    return {left, {left[0], left[2], anchor.type.shape[2]}};
  }
  return {(group.outputs.empty() ? anchor : graph[group.outputs[0]]).type.shape};
}

}  // namespace

Extent units_of_work(const ir::Graph& graph, const ir::Group& group) {
  const ir::Node& anchor = graph[group.anchor];
  if (anchor.prim == Prim::Scatter) return graph[anchor.inputs[2]].count;
  if (anchor.prim == Prim::DynamicUpdate) return graph[anchor.inputs[1]].count;
  Extent units = anchor.count;
  for (ir::Id id : group.members) {
    const ir::Node& node = graph[id];
    if (node.prim != Prim::Dot && node.prim != Prim::Reduce) continue;
    const ir::Node& operand = graph[node.inputs[0]];
    const Extent terms =
        node.prim == Prim::Dot ? operand.count * node.type.shape[2] : operand.count;
    if (terms.typical() > units.typical()) units = terms;
  }
  return units;
}

std::shared_ptr<const runtime::OpenStepInfo> describe_open(const ir::Graph& graph,
                                                           const ir::Group& group,
                                                           const runtime::StepInfoPtr& example,
                                                           SizeProgramWriter& sizes) {
  if (!graph.has_open_extents()) return nullptr;
  const Extent units = units_of_work(graph, group);
  std::vector<std::vector<Size>> shapes;
  for (const Extents& shape : shapes_of(graph, group)) shapes.push_back(sizes.sizes_of(shape));
  return std::make_shared<runtime::OpenStepInfo>(example, std::move(shapes), sizes.size_of(units),
                                                 units.example());
}

runtime::StepInfoPtr describe(const ir::Graph& graph, const ir::Group& group,
                              const passes::LoopNotes& notes) {
  auto info = std::make_shared<runtime::StepInfo>();
  const ir::Node& anchor = graph[group.anchor];
  const ir::Node& written = group.outputs.empty() ? anchor : graph[group.outputs[0]];
  info->kind = kind_of(graph, group);
  info->name = anchor.origin ? anchor.origin->node : info->kind;
  // A product is known by the type of its weights, unless those are words of nibbles.
  const bool is_plain_product = anchor.prim == Prim::Dot && !ir::nibbles_of(anchor);
  info->dtype = (is_plain_product ? graph[anchor.inputs[1]] : written).type.dtype;
  for (const Extents& shape : shapes_of(graph, group)) info->shapes.push_back(shape.example());

  std::vector<const ir::Origin*> origins;
  const auto add_origin = [&](const ir::Origin* origin) {
    if (origin == nullptr || std::ranges::find(origins, origin) != origins.end()) return;
    origins.push_back(origin);
    info->sources.push_back({origin->node, origin->op});
  };
  add_origin(anchor.origin.get());
  if (anchor.prim == Prim::Tiled && info->kind != "loop") {
    const ir::Graph& body = *anchor.bodies()[0];
    for (ir::Id id = 0; id < body.size(); ++id) {
      if (body[id].prim == Prim::Conv || body[id].prim == Prim::Dot ||
          body[id].prim == Prim::Reduce)
        add_origin(body[id].origin.get());
    }
  }
  // An input that is gathered from or sliced is read only in part.
  int64_t most_read = anchor.count.example();
  for (ir::Id id : group.members) {
    const ir::Node& node = graph[id];
    add_origin(node.origin.get());
    // The steps of a loop that is not tiled are reported one by one.
    if (node.prim != Prim::While) info->flops += flops_of(graph, node);
    if (node.prim != Prim::Reduce && node.prim != Prim::Dot) continue;
    for (ir::Id input : node.inputs) most_read = std::max(most_read, graph[input].count.example());
  }
  const auto add_bytes = [&](ir::Id id, int64_t most) {
    info->bytes += static_cast<double>(std::min(graph[id].count.example(), most) *
                                       size_of(graph[id].type.dtype));
  };
  for (const ir::Group::Input& input : group.inputs)
    add_bytes(input.node, group.kind == ir::Group::Kind::Library ? kMaxElements : most_read);
  const bool in_place =
      group.kind == ir::Group::Kind::Update || group.kind == ir::Group::Kind::Scatter;
  for (ir::Id id : group.outputs)
    add_bytes(in_place ? anchor.inputs[anchor.prim == Prim::Scatter ? 2 : 1] : id, kMaxElements);

  info->fused = anchor.prim == Prim::Tiled;
  if (const auto note = notes.find(info->name); anchor.prim == Prim::While && note != notes.end())
    info->note = note->second;
  return info;
}

}  // namespace headrace::engine
