// Between two cheap convolutions, a large image costs more to store than to compute. Such layers
// run together on a few rows at a time, so that the image stays in cache. The rows that two tiles'
// windows share are computed by both.
//
//   before:  y = conv1x1(x);  z = depthwise3x3(y)
//   after:   for each 8 rows: z[rows] = depthwise3x3(conv1x1(x[rows and one on each side]))
//
// Precondition: nothing outside reads the images between the layers, and each node is one that
// `row_reach` knows to give the same bits on any rows. So the tiling may depend on the number of
// threads. Of the extents, only the batch may be open.

#include <algorithm>
#include <map>
#include <set>

#include "ir/group.h"
#include "passes/convolutions/winograd.h"
#include "passes/loops/nest.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

bool is_layer(const Node& node) { return node.prim == Prim::Conv || node.prim == Prim::Reduce; }
Extents image_shape(const Node& node) {
  return subshape(node.type.shape, 1, static_cast<int>(node.type.shape.size()));
}
int64_t height_of(const Node& node) { return node.type.shape[1].fixed(); }

/// Whether a node is cheap to repeat, and sums in an order that no number of rows changes.
bool suits_tiles(const ir::Graph& graph, const Node& node, const CostModel& costs) {
  if (node.prim == Prim::Reduce) return node.fn == ir::Fn::Max;
  if (node.prim != Prim::Conv)
    return node.prim == Prim::Map || node.prim == Prim::View || node.prim == Prim::Pad;
  const Node& filter = graph[node.inputs[1]];
  if (!filter.known || filter.shape().size() != 4) return false;
  const Shape& taps = filter.shape();
  const ir::ConvSpec& spec = node.conv();
  const bool is_depthwise = taps[2] == 1 && taps[3] == spec.groups;
  return costs.keeps_filter(filter.size()) && taps[3] > 1 && (spec.groups == 1 || is_depthwise) &&
         !may_use_winograd(graph, node);
}

/// The rows of its images that a row of a node needs, if it has the shape [batch, rows, ...] and
/// can be computed in tiles.
std::optional<Reach> row_reach(const ir::Graph& graph, const Node& node, const CostModel& costs) {
  if (node.known || node.type.shape.size() < 4 || !ir::is_generated(node.type.dtype) ||
      !suits_tiles(graph, node, costs))
    return std::nullopt;
  const Node& image = graph[node.inputs[0]];
  if (image.type.shape.size() < 4 || !image.type.shape[0].is(node.type.shape[0]) ||
      !image_shape(node).is_fixed() || !image_shape(image).is_fixed())
    return std::nullopt;
  const auto along = [&](int dimension) -> std::optional<Reach> {
    const auto reaches = reaches_of(graph, node, axis_of(node.type.shape, dimension));
    if (!reaches || !reaches->front() ||
        reaches->front()->axis != axis_of(image.type.shape, dimension))
      return std::nullopt;
    return reaches->front();
  };
  if (node.type.shape[0].is(1)) return along(1);
  const std::optional<Reach> of_batch = along(0);
  return of_batch && of_batch->is_in_place() ? along(1) : std::nullopt;
}

/// The inputs that are read in rows.
std::span<const Id> images_of(const Node& node) {
  return std::span(node.inputs).first(node.prim == Prim::Map ? node.inputs.size() : 1);
}

/// Nodes that nothing else reads but for the last, each with its reach.
using Layers = std::map<Id, Reach, std::greater<>>;

Layers layers_ending_at(const ir::Graph& graph, const std::vector<int>& uses, Id last,
                        const CostModel& costs, const ImageScale& scale) {
  const auto is_large = [&](const Node& node) {
    return costs.overflows_caches(scale.estimate(node.count * size_of(node.type.dtype)));
  };
  struct Demand {
    int reads = 0;
    Id mover = -1;    ///< The nearest user whose rows differ from its inputs'.
    int windows = 0;  ///< How many users on the way have windows that overlap.
    bool is_epilogue = true;
  };
  Layers layers;
  std::map<Id, Demand, std::greater<>> demands = {{last, {.reads = uses[last]}}};
  for (auto [id, demand] : demands) {
    const Node& node = graph[id];
    const std::optional<Reach> reach = row_reach(graph, node, costs);
    if (!reach || demand.reads != uses[id] || (!demand.is_epilogue && !is_large(node))) continue;
    layers[id] = *reach;
    demand.windows += reach->span > reach->step ? 1 : 0;
    demand.mover = reach->is_in_place() ? demand.mover : id;
    demand.is_epilogue = demand.is_epilogue && node.prim == Prim::Map;
    demand.reads = 0;
    for (Id input : demand.windows < 2 ? images_of(node) : std::span<const Id>()) {
      Demand& known = demands.try_emplace(input, demand).first->second;
      known.reads += known.mover == demand.mover ? 1 : 0;
      known.is_epilogue = known.is_epilogue && demand.is_epilogue;
    }
  }
  // Elementwise work on the result of a layer outside stays that layer's epilogue.
  std::set<Id> outside;
  for (auto entry = layers.rbegin(); entry != layers.rend(); ++entry) {
    const Node& node = graph[entry->first];
    const auto is_inside = [&](Id input) {
      return layers.contains(input) && !outside.contains(input);
    };
    if (node.prim == Prim::Map && std::ranges::none_of(node.inputs, is_inside))
      outside.insert(entry->first);
  }
  for (Id id : outside) layers.erase(id);
  return layers;
}

/// The work for `last_rows` rows of one image of the last node.
LayerWork work_of(const ir::Graph& graph, const Layers& layers, int64_t last_rows) {
  LayerWork work;
  std::map<Id, int64_t> rows = {{layers.begin()->first, last_rows}};
  std::set<Id> stored;
  for (const auto& [id, reach] : layers) {
    const Node& node = graph[id];
    for (Id input : images_of(node)) {
      rows[input] = std::min(reach.positions_for(rows[id]).fixed(), height_of(graph[input]));
      if (is_layer(node) || stored.contains(id)) stored.insert(input);
    }
    if (!is_layer(node)) continue;
    const int64_t elements = element_count(image_shape(node)).fixed() / height_of(node) * rows[id];
    const Extent terms = node.prim == Prim::Conv ? graph[node.inputs[1]].count / node.type.shape[3]
                                                 : graph[node.inputs[0]].count / node.count;
    const bool is_product = node.prim == Prim::Conv && node.conv().groups == 1;
    (is_product ? work.products : work.taps) += static_cast<double>(elements * terms.fixed());
    if (stored.contains(id))
      work.bytes += elements * static_cast<int64_t>(size_of(node.type.dtype));
  }
  return work;
}

/// The rows of the last node in a tile, or zero if the layers are best run whole.
int64_t best_rows(const ir::Graph& graph, const Layers& layers, const CostModel& costs,
                  const ImageScale& scale) {
  const Node& last = graph[layers.begin()->first];
  const int64_t height = height_of(last);
  const LayerWork whole = work_of(graph, layers, height);
  if (whole.bytes == 0) return 0;
  const double images = scale.estimate(last.type.shape[0]);
  double lowest = costs.cycles_whole(whole, images);
  int64_t best = 0;
  for (int64_t rows = 1; rows <= height; ++rows) {
    if (height % rows != 0) continue;
    const LayerWork tile = work_of(graph, layers, rows);
    if (!costs.keeps_tile(tile)) break;
    const int64_t per_image = height / rows;
    const double cycles = costs.cycles_in_tiles(tile, images * static_cast<double>(per_image));
    if (cycles >= lowest) continue;
    lowest = cycles;
    best = rows;
  }
  return best;
}

/// Builds the last of the layers in tiles of `rows` rows. `outside` has the copies of other nodes.
Value in_tiles(ir::Graph& out, const ir::Graph& graph, const Layers& layers, const Values& outside,
               int64_t rows) {
  Nest nest;
  const Value tile = nest.graph().add_param({DType::I64, {}});
  Values copies(graph.size());
  Value part;
  ir::OriginPtr first_layer;
  for (auto entry = layers.rbegin(); entry != layers.rend(); ++entry) {
    const Node& node = graph[entry->first];
    for (Id input : node.inputs) {
      if (!layers.contains(input)) copies[input] = nest.imported(outside[input]);
    }
    part = copies[entry->first] = copy_node(nest.graph(), node, copies);
    if (!first_layer && is_layer(node)) first_layer = node.origin;
  }
  const Extents shape = part.extents();
  const int64_t per_image = shape[1].fixed() / rows;
  const Value image = tile / per_image;
  const auto cut = [&](int dimension, Value first, int64_t count) {
    if (part.extent(dimension).is(count)) return;
    Cutter cutter([](Value x) { return x.prim() == Prim::DynamicSlice; });
    part = cutter.part(part, {axis_of(part.extents(), dimension), first, count});
  };
  cut(0, image, 1);
  cut(1, (tile - image * per_image) * rows, rows);
  out.set_origin(first_layer);
  return ir::reshape(nest.joined_tiles(out, shape[0] * per_image, part), shape);
}

}  // namespace

ir::GraphPtr tile_layers(const ir::GraphPtr& source, const CostModel& costs,
                         const ImageScale& scale) {
  const ir::Graph& graph = *source;
  std::vector<bool> live = ir::live_nodes(graph);
  const std::vector<int> uses = count_uses(graph, live);
  std::vector<int> uses_by_maps(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (!live[id] || graph[id].prim != Prim::Map) continue;
    for (Id input : graph[id].inputs) ++uses_by_maps[input];
  }
  std::map<Id, std::pair<Layers, int64_t>> tilings;
  for (Id id = graph.size(); id-- > 0;) {
    if (!live[id] || uses_by_maps[id] == uses[id] ||
        (graph[id].prim != Prim::Map && !is_layer(graph[id])))
      continue;
    Layers layers = layers_ending_at(graph, uses, id, costs, scale);
    const int64_t rows = layers.contains(id) ? best_rows(graph, layers, costs, scale) : 0;
    if (rows == 0) continue;
    for (const auto& [member, reach] : layers) live[member] = member == id;
    tilings[id] = {std::move(layers), rows};
  }
  if (tilings.empty()) return source;
  return rewrite_with_copies(
      graph, live, [&](ir::Graph& out, Id id, const Values& copies) -> Values {
        const auto tiling = tilings.find(id);
        if (tiling == tilings.end()) return {};
        return {in_tiles(out, graph, tiling->second.first, copies, tiling->second.second)};
      });
}

}  // namespace headrace::passes
