// Between two cheap convolutions, a large image costs more to store than to compute. Such layers
// run together on a few rows at a time, so that the image stays in cache. The rows that two tiles'
// windows share are computed by both.
//
//   before:  y = conv1x1(x);  z = depthwise3x3(y)
//   after:   for each band of 8 rows: z[band] = depthwise3x3(conv1x1(x[band and a row each side]))
//
// Precondition: nothing outside reads the images between the layers, and each node is one that
// `reach_of` knows to give the same bits on any rows. So the tiling may depend on the number of
// threads.

#include <algorithm>
#include <map>
#include <set>

#include "ir/group.h"
#include "passes/nest.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/winograd.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// What one thread's second-level cache holds beside the weights.
constexpr int64_t kCachedBytes = 512 << 10;
constexpr int64_t kLargestFilter = 64 << 10;
// Costs in cycles.
constexpr double kPerStoredByte = 0.25;
constexpr double kPerProduct = 1.0 / 24;
constexpr double kPerTap = 1.0 / 8;
constexpr double kPerTile = 2000;

int64_t bytes_of(const Node& node) {
  return node.size() * static_cast<int64_t>(size_of(node.type.dtype));
}
bool is_layer(const Node& node) { return node.prim == Prim::Conv || node.prim == Prim::Reduce; }

/// Row r of a node needs `span` rows of its images from `r * step + offset` on. Those outside an
/// image are padding.
struct Reach {
  int64_t step = 1;
  int64_t offset = 0;
  int64_t span = 1;
  bool operator==(const Reach&) const = default;
  int64_t rows_for(int64_t rows) const { return (rows - 1) * step + span; }
};

std::optional<Reach> reach_of_view(const ir::Graph& graph, const Node& node) {
  const ir::ViewMap& map = node.view();
  const Shape& source = graph[node.inputs[0]].shape();
  if (source.size() != 4 || source[0] != node.shape()[0] || map.axis[1] != 1 ||
      (source[0] > 1 && (map.axis[0] != 0 || map.step[0] != 1)))
    return std::nullopt;
  Reach reach{map.step[1], map.start[1]};
  for (size_t j = 1; j < map.axis.size(); ++j) {
    if (map.axis[j] == 0 || map.step[j] < 0) return std::nullopt;
    if (j > 1 && map.axis[j] == 1) reach.span += map.step[j] * (node.shape()[j] - 1);
  }
  return reach;
}

/// For a node of shape [batch, rows, ...] that can be computed in rows.
std::optional<Reach> reach_of(const ir::Graph& graph, const Node& node) {
  const auto is_open = [&](Id id) { return !graph[id].type.shape.is_fixed(); };
  if (!node.type.shape.is_fixed() || std::ranges::any_of(node.inputs, is_open)) return std::nullopt;
  if (!ir::is_tensor_op(node.prim) || node.known || node.shape().size() < 4 || node.size() == 0 ||
      !ir::is_generated(node.type.dtype))
    return std::nullopt;
  switch (node.prim) {
    case Prim::Map: return Reach{};
    case Prim::View: return reach_of_view(graph, node);
    case Prim::Reduce: return node.fn == ir::Fn::Max ? std::optional(Reach{}) : std::nullopt;
    case Prim::Pad: {
      const ir::Padding& padding = node.padding();
      if (node.shape()[0] != graph[node.inputs[0]].shape()[0] || padding.interior[1] > 0) break;
      return Reach{.offset = -padding.low[1].fixed()};
    }
    case Prim::Conv: {
      const Node& filter = graph[node.inputs[1]];
      const Shape& taps = filter.shape();
      const ir::ConvSpec& spec = node.conv();
      const bool is_depthwise = taps[2] == 1 && taps[3] == spec.groups;
      if (taps.size() != 4 || !filter.known || filter.size() > kLargestFilter || taps[3] == 1 ||
          (spec.groups > 1 && !is_depthwise) || may_use_winograd(taps, spec, node.shape()))
        break;
      return Reach{spec.strides[0], -spec.low[0].fixed(), (taps[0] - 1) * spec.dilations[0] + 1};
    }
    default: break;
  }
  return std::nullopt;
}

/// The inputs that are read in rows.
std::span<const Id> images_of(const Node& node) {
  return std::span(node.inputs).first(node.prim == Prim::Map ? node.inputs.size() : 1);
}

/// Nodes that nothing else reads but for the last, each with its reach.
using Region = std::map<Id, Reach, std::greater<>>;

Region region_ending_at(const ir::Graph& graph, const std::vector<int>& uses, Id last,
                        int64_t large) {
  struct Demand {
    int reads = 0;
    Id mover = -1;    ///< The nearest user whose rows differ from its inputs'.
    int windows = 0;  ///< How many users on the way have windows that overlap.
    bool is_epilogue = true;
  };
  Region region;
  std::map<Id, Demand, std::greater<>> demands = {{last, {.reads = uses[last]}}};
  for (auto [id, demand] : demands) {
    const Node& node = graph[id];
    const std::optional<Reach> reach = reach_of(graph, node);
    if (!reach || demand.reads != uses[id] || (!demand.is_epilogue && bytes_of(node) < large))
      continue;
    region[id] = *reach;
    demand.windows += reach->span > reach->step ? 1 : 0;
    demand.mover = *reach == Reach{} ? demand.mover : id;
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
  for (auto entry = region.rbegin(); entry != region.rend(); ++entry) {
    const Node& node = graph[entry->first];
    const auto is_inside = [&](Id input) {
      return region.contains(input) && !outside.contains(input);
    };
    if (node.prim == Prim::Map && std::ranges::none_of(node.inputs, is_inside))
      outside.insert(entry->first);
  }
  for (Id id : outside) region.erase(id);
  return region;
}

struct Estimate {
  double cycles = 0;
  int64_t bytes = 0;  ///< Of the images between the layers.
};

Estimate estimate_tile(const ir::Graph& graph, const Region& region, int64_t last_rows) {
  Estimate estimate;
  std::map<Id, int64_t> rows = {{region.begin()->first, last_rows}};
  std::set<Id> stored;
  for (const auto& [id, reach] : region) {
    const Node& node = graph[id];
    for (Id input : images_of(node)) {
      rows[input] = std::min(reach.rows_for(rows[id]), graph[input].shape()[1]);
      if (is_layer(node) || stored.contains(id)) stored.insert(input);
    }
    if (!is_layer(node)) continue;
    const int64_t elements = node.size() / node.shape()[0] / node.shape()[1] * rows[id];
    const int64_t terms = node.prim == Prim::Conv ? graph[node.inputs[1]].size() / node.shape()[3]
                                                  : graph[node.inputs[0]].size() / node.size();
    const bool is_product = node.prim == Prim::Conv && node.conv().groups == 1;
    estimate.cycles += static_cast<double>(elements * terms) * (is_product ? kPerProduct : kPerTap);
    if (stored.contains(id))
      estimate.bytes += elements * static_cast<int64_t>(size_of(node.type.dtype));
  }
  return estimate;
}

/// The rows of the last node in a tile, or zero if the layers are best run whole.
int64_t best_rows(const ir::Graph& graph, const Region& region, int threads) {
  const Shape& shape = graph[region.begin()->first].shape();
  const Estimate whole = estimate_tile(graph, region, shape[1]);
  double lowest = (whole.cycles + kPerStoredByte * static_cast<double>(whole.bytes)) *
                  static_cast<double>(shape[0]) / threads;
  int64_t best = 0;
  for (int64_t rows = 1; rows <= shape[1] && whole.bytes > 0; ++rows) {
    if (shape[1] % rows != 0) continue;
    const Estimate tile = estimate_tile(graph, region, rows);
    if (tile.bytes > kCachedBytes) break;
    // Threads seldom finish together, which costs about half a tile.
    const auto turns = static_cast<double>(ceil_div(shape[0] * shape[1] / rows, threads));
    const double cycles = (tile.cycles + kPerTile) * (turns + 0.5);
    if (cycles >= lowest) continue;
    lowest = cycles;
    best = rows;
  }
  return best;
}

class Tiler {
 public:
  Tiler(const ir::Graph& graph, const Region& region, const Values& outside)
      : graph_(graph), region_(region), outside_(outside) {}

  Value build(ir::Graph& out, int64_t rows) {
    const auto last = region_.begin()->first;
    const Shape& shape = graph_[last].shape();
    const int64_t per_image = shape[1] / rows;
    const Value tile = nest_.graph().add_param({DType::I64, {}});
    image_ = tile / per_image;
    nest_.graph().add_result(part(last, (tile - image_ * per_image) * rows, rows));
    const auto first_layer =
        std::ranges::find_if(region_.rbegin(), region_.rend(),
                             [&](const auto& entry) { return is_layer(graph_[entry.first]); });
    out.set_origin(graph_[first_layer->first].origin);
    return ir::reshape(
        ir::tiled(out, shape[0] * per_image, nest_.imports(), nest_.finished(), {0})[0], shape);
  }

 private:
  /// Rows of a padded image, of which `padding` has the other axes' margins.
  Value padded_part(Id id, ir::Padding padding, const ir::Operand& fill, Value first,
                    int64_t rows) {
    const int64_t height = graph_[id].shape()[1];
    const int64_t held = std::min(rows, height);
    const Value nearest = ir::clamp(first, 0, height - held);
    const Value padded =
        ir::pad(part(id, nearest, held), padding.low, padding.high, fill, padding.interior);
    return ir::dynamic_slice(padded, 1, first - nearest + padding.low[1], rows);
  }

  Value part(Id id, Value first, int64_t rows) {
    const std::tuple key(id, first.id(), rows);
    if (const auto known = parts_.find(key); known != parts_.end()) return known->second;
    if (!region_.contains(id)) {
      const Value image = ir::dynamic_slice(nest_.imported(outside_[id]), 0, image_, 1);
      return parts_[key] = ir::dynamic_slice(image, 1, first, rows);
    }
    Node node = graph_[id];
    const Reach& reach = region_.at(id);
    const Value from = reach == Reach{} ? first : first * reach.step + reach.offset;
    const int64_t count = reach.rows_for(rows);
    if (node.prim == Prim::Pad) {
      const Value fill = nest_.imported(outside_[node.inputs[1]]);
      return parts_[key] = padded_part(node.inputs[0], node.padding(), fill, from, count);
    }
    Values inputs;
    if (auto* spec = std::get_if<ir::ConvSpec>(&node.attr)) {
      const ir::Padding padding{
          {0, spec->low[0], spec->low[1], 0}, {0, spec->high[0], spec->high[1], 0}, {}};
      inputs = {padded_part(node.inputs[0], padding, 0, from, count),
                nest_.imported(outside_[node.inputs[1]])};
      spec->low = spec->high = {0, 0};
    } else {
      for (Id input : node.inputs) inputs.push_back(part(input, from, count));
    }
    if (auto* map = std::get_if<ir::ViewMap>(&node.attr)) map->start[1] = 0;
    node.type.shape[0] = 1;
    node.type.shape[1] = rows;
    nest_.graph().set_origin(node.origin);
    return parts_[key] = ir::rebuild(nest_.graph(), node, inputs);
  }

  const ir::Graph& graph_;
  const Region& region_;
  const Values& outside_;
  Nest nest_;
  Value image_;
  std::map<std::tuple<Id, Id, int64_t>, Value> parts_;
};

}  // namespace

ir::GraphPtr tile_layers(const ir::GraphPtr& source, int threads) {
  const ir::Graph& graph = *source;
  std::vector<bool> live = ir::live_nodes(graph);
  const std::vector<int> uses = count_uses(graph, live);
  std::vector<int> uses_by_maps(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (live[id] && has_open_batch(graph[id]) && graph[id].count > threads * kCachedBytes / 4)
      graph[id].shape();
    if (!live[id] || graph[id].prim != Prim::Map) continue;
    for (Id input : graph[id].inputs) ++uses_by_maps[input];
  }
  std::map<Id, std::pair<Region, int64_t>> tilings;
  for (Id id = graph.size(); id-- > 0;) {
    if (!live[id] || uses_by_maps[id] == uses[id] ||
        (graph[id].prim != Prim::Map && !is_layer(graph[id])))
      continue;
    Region region = region_ending_at(graph, uses, id, threads * kCachedBytes);
    const int64_t rows = region.contains(id) ? best_rows(graph, region, threads) : 0;
    if (rows == 0) continue;
    for (const auto& [member, reach] : region) live[member] = member == id;
    tilings[id] = {std::move(region), rows};
  }
  if (tilings.empty()) return source;
  return rewrite_with_copies(
      graph, live, [&](ir::Graph& out, Id id, const Values& copies) -> Values {
        const auto tiling = tilings.find(id);
        if (tiling == tilings.end()) return {};
        return {Tiler(graph, tiling->second.first, copies).build(out, tiling->second.second)};
      });
}

}  // namespace headrace::passes
