// When a loop treats the positions along an axis independently, each tile of positions runs every
// iteration while its state stays in cache. A value of the body is then one of three things: whole,
// and the same for every tile; banded, with a part for each tile; or partial, the sum of a term
// from each tile.

#include <algorithm>
#include <map>
#include <set>

#include "ir/group.h"
#include "passes/band.h"
#include "passes/loop.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr int64_t kFewestPositions = 1024;
constexpr int64_t kTileBytes = 20 << 10;
constexpr Id kLargestBody = 4000;

/// Thrown at the node that mixes positions.
struct Obstacle {
  ir::OriginPtr origin;
};

/// How the states of a loop divide along an axis of `extent` positions.
struct Division {
  int64_t extent;
  std::vector<std::optional<Band>> bands;  ///< For each state.
  std::vector<bool> varies;                ///< For each node, whether it differs between tiles.
};

Division divide(const Loop& loop, int64_t extent) {
  const ir::Graph& body = loop.body;
  Division division{extent, std::vector<std::optional<Band>>(loop.states),
                    std::vector<bool>(body.size())};
  for (size_t s = 0; s < loop.states; ++s) {
    const Shape& shape = loop.arguments[s].shape();
    const auto axis = std::ranges::find(shape, extent);
    if (axis == shape.end() || loop.arguments[s].size() == 0) continue;
    division.bands[s] = band_of(shape, static_cast<int>(axis - shape.begin()));
    division.varies[body.params()[s]] = true;
  }
  for (bool changed = true; changed;) {
    for (Id id = 0; id < body.size(); ++id) {
      const Node& node = body[id];
      // A sum over the positions is shared out even if no state goes into it.
      const bool sums = (node.prim == Prim::Reduce && node.fn == Fn::Add) &&
                        body[node.inputs[0]].size() / node.size() % extent == 0;
      if (sums ||
          std::ranges::any_of(node.inputs, [&](Id input) { return division.varies[input]; }))
        division.varies[id] = true;
    }
    changed = false;
    for (size_t s = 0; s < loop.states; ++s) {
      if (division.varies[loop.next(s)] && !division.varies[body.params()[s]])
        division.varies[body.params()[s]] = changed = true;
    }
  }
  return division;
}

/// Tiles of `length` positions. `first` is zero, but for a last, shorter tile.
struct Tiling {
  int64_t first;
  int64_t length;
  int64_t count;

  Value part(Value whole, Band band, Value tile) const {
    ir::Graph& graph = whole.graph();
    const Value covered = take(whole, band, ir::integer(graph, DType::I64, first), length * count);
    return ir::reshape(take(covered, {length * count, band.inner}, tile * length, length),
                       narrowed(whole.shape(), band, length));
  }
  /// A whole value as a partial one.
  Value once(Value whole, Value tile) const {
    return first == 0 ? ir::select(tile == 0, whole, 0) : ir::full_like(whole, 0);
  }
};

/// Builds the body for one tile. Its parameters are the loop's, and then the tile's number.
class TileBody {
 public:
  TileBody(const Loop& loop, const Division& division, const Tiling& tiling)
      : loop_(loop), old_(loop.body), division_(division), tiling_(tiling) {}

  ir::GraphPtr build() {
    for (size_t p = 0; p < old_.params().size(); ++p) {
      ir::Type type = old_[old_.params()[p]].type;
      if (const auto band = band_of_param(p))
        type.shape = narrowed(type.shape, *band, tiling_.length);
      params_.push_back(body_->add_param(std::move(type)));
    }
    tile_ = body_->add_param({DType::I64, {}});
    for (Id id = 0; id < old_.size(); ++id) {
      if (old_[id].effect) whole(id);
    }
    body_->add_result(whole(old_.results()[0]));
    for (size_t s = 0; s < loop_.states; ++s) {
      const Id next = loop_.next(s);
      const auto band = band_of_param(s);
      body_->add_result(band                                 ? banded(next, *band)
                        : division_.varies[old_.params()[s]] ? partial(next)
                                                             : whole(next));
    }
    return body_;
  }

 private:
  std::optional<Band> band_of_param(size_t position) const {
    return position < loop_.states ? division_.bands[position] : std::nullopt;
  }

  [[noreturn]] void blocked(Id id) const {
    // The node at which the positions meet explains more than the one that needed them apart.
    while (old_[id].prim != Prim::Reduce && old_[id].prim != Prim::Dot &&
           old_[id].prim != Prim::Extern) {
      const std::vector<Id>& inputs = old_[id].inputs;
      const auto input =
          std::ranges::find_if(inputs, [&](Id other) { return division_.varies[other]; });
      if (input == inputs.end() || old_[id].size() >= division_.extent) break;
      id = *input;
    }
    throw Obstacle{old_[id].origin};
  }

  Value copy(Id id, const Values& inputs) {
    body_->set_origin(old_[id].origin);
    return ir::rebuild(*body_, old_[id], inputs);
  }

  Value whole(Id id) {
    if (const auto known = whole_.find(id); known != whole_.end()) return known->second;
    const Node& node = old_[id];
    if (division_.varies[id]) blocked(id);
    if (node.prim == Prim::Param) return params_[node.ints[0]];
    // Every tile would repeat work that cannot be done in part.
    const bool is_lazy =
        node.prim <= Prim::DynamicSlice || node.prim == Prim::Gather || node.prim == Prim::Random;
    Values inputs;
    for (Id input : node.inputs) {
      if (!is_lazy && std::max(old_[input].size(), node.size()) >= division_.extent) blocked(id);
      inputs.push_back(whole(input));
    }
    return whole_[id] = copy(id, inputs);
  }

  Value banded(Id id, Band band) {
    if (const auto known = banded_.find({id, band}); known != banded_.end()) return known->second;
    const Node& node = old_[id];
    if (node.prim == Prim::Param && band_of_param(node.ints[0]) == band)
      return params_[node.ints[0]];
    const std::optional<OperandBands> bands =
        node.known && node.prim != Prim::View ? std::nullopt : operand_bands(old_, node, band);
    if (!bands) return banded_[{id, band}] = tiling_.part(whole(id), band, tile_);
    Values operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Band>& inner = (*bands)[i];
      operands.push_back(inner ? banded(node.inputs[i], *inner) : whole(node.inputs[i]));
    }
    return banded_[{id, band}] = narrowed_node(*body_, node, band, tiling_.length, operands);
  }

  Value partial(Id id) {
    if (const auto known = partial_.find(id); known != partial_.end()) return known->second;
    if (!is_float(old_[id].type.dtype) && !is_integer(old_[id].type.dtype)) blocked(id);
    return partial_[id] = division_.varies[id] ? partial_sum(id) : tiling_.once(whole(id), tile_);
  }

  Value partial_sum(Id id) {
    const Node& node = old_[id];
    const auto input = [&](int i) { return node.inputs[i]; };
    switch (node.prim) {
      case Prim::Param:
        if (band_of_param(node.ints[0])) break;
        return params_[node.ints[0]];
      case Prim::Reshape:
      case Prim::View: return copy(id, {partial(input(0))});
      case Prim::DynamicSlice: return copy(id, {partial(input(0)), whole(input(1))});
      case Prim::DynamicUpdate:
        return copy(id, {partial(input(0)), partial(input(1)), whole(input(2))});
      case Prim::Pad:
      case Prim::Concat: {
        Values parts;
        for (Id part : node.inputs) parts.push_back(partial(part));
        return copy(id, parts);
      }
      case Prim::Map:
        if (node.fn == Fn::Neg) return copy(id, {partial(input(0))});
        if (node.fn == Fn::Add || node.fn == Fn::Sub)
          return copy(id, {partial(input(0)), partial(input(1))});
        if (node.fn == Fn::Mul && !division_.varies[input(0)])
          return copy(id, {whole(input(0)), partial(input(1))});
        if (node.fn == Fn::Mul || (node.fn == Fn::Div && is_float(node.type.dtype)))
          return copy(id, {partial(input(0)), whole(input(1))});
        break;
      case Prim::Reduce: {
        if (node.fn != Fn::Add) break;
        const Shape& shape = old_[input(0)].type.shape;
        const auto axis = std::find(shape.end() - node.ints[0], shape.end(), division_.extent);
        return copy(
            id, {axis == shape.end()
                     ? partial(input(0))
                     : banded(input(0), band_of(shape, static_cast<int>(axis - shape.begin())))});
      }
      case Prim::Dot: {
        const Shape& left = old_[input(0)].type.shape;
        if (left[2] != division_.extent) break;
        return copy(id, {banded(input(0), band_of(left, 2)),
                         banded(input(1), band_of(old_[input(1)].type.shape, 1))});
      }
      default: break;
    }
    blocked(id);
  }

  const Loop& loop_;
  const ir::Graph& old_;
  const Division& division_;
  const Tiling& tiling_;
  std::shared_ptr<ir::Graph> body_ = std::make_shared<ir::Graph>();
  Values params_;
  Value tile_;
  std::map<Id, Value> whole_;
  std::map<Id, Value> partial_;
  std::map<std::pair<Id, Band>, Value> banded_;
};

// The last values of the states that are used: banded ones as [rest, positions, inner], and partial
// ones summed over these tiles.
Values run_tiles(ir::Graph& out, const Loop& loop, const Division& division, const Tiling& tiling) {
  const ir::GraphPtr body = TileBody(loop, division, tiling).build();
  auto graph = std::make_shared<ir::Graph>();
  graph->set_origin(out.origin());
  const Value tile = graph->add_param({DType::I64, {}});
  Values operands;
  // A state that starts as a fill or a transpose is made tile by tile.
  const std::function<Value(Value, bool)> import = [&](Value x, bool through_views) {
    if (through_views && (x.prim() == Prim::View || x.prim() == Prim::Reshape))
      return ir::rebuild(*graph, x.node(), {import(x.input(0), true)});
    operands.push_back(x);
    return graph->add_param(x.type());
  };
  Values state;
  Values invariants;
  for (size_t p = 0; p < loop.arguments.size(); ++p) {
    const std::optional<Band> band = p < loop.states ? division.bands[p] : std::nullopt;
    const Value x = import(loop.arguments[p], band.has_value());
    const bool is_partial = division.varies[loop.body.params()[p]];
    (p < loop.states ? state : invariants)
        .push_back(band         ? tiling.part(x, *band, tile)
                   : is_partial ? tiling.once(x, tile)
                                : x);
  }
  invariants.push_back(tile);
  const Values last =
      ir::while_loop(import(loop.proceed, false), state, invariants, body, loop.trips);
  Shape axes;
  for (size_t s = 0; s < loop.states; ++s) {
    if (!loop.used[s]) continue;
    const std::optional<Band>& band = division.bands[s];
    const bool is_partial = !band && division.varies[loop.body.params()[s]];
    graph->add_result(band         ? ir::reshape(last[s], {-1, tiling.length, band->inner})
                      : is_partial ? ir::expand_dims(last[s], 0)
                                   : last[s]);
    axes.push_back(band ? 1 : is_partial ? 0 : -1);
  }
  Values joined = ir::tiled(out, tiling.count, operands, graph, axes);
  for (size_t r = 0; r < joined.size(); ++r) {
    if (axes[r] == 0) joined[r] = ir::reduce(Fn::Add, joined[r], {0});
  }
  return joined;
}

// A length whose state fits the first-level cache, and that divides the extent if one nearby does.
// It depends on shapes alone, since it sets the order of partial sums.
int64_t tile_length(const Loop& loop, int64_t extent) {
  int64_t bytes = 0;
  for (Value x : loop.arguments) {
    if (x.size() % extent == 0 && x.size() / extent <= 32)
      bytes += x.size() / extent * static_cast<int64_t>(size_of(x.dtype()));
  }
  const int64_t longest =
      std::min(std::clamp<int64_t>(kTileBytes / std::max<int64_t>(bytes, 1), 256, 2048),
               std::max<int64_t>(extent / 64, 256));
  for (int64_t multiple : {32, 8}) {
    for (int64_t length = longest / multiple * multiple; 2 * length >= longest;
         length -= multiple) {
      if (extent % length == 0) return length;
    }
  }
  return longest / 32 * 32;
}

Values tile_along(ir::Graph& out, const Loop& loop, int64_t extent) {
  const Division division = divide(loop, extent);
  const int64_t length = tile_length(loop, extent);
  const int64_t count = extent / length;
  const Values most = run_tiles(out, loop, division, {0, length, count});
  const Values rest = extent % length == 0
                          ? Values()
                          : run_tiles(out, loop, division, {count * length, extent % length, 1});
  Values results(loop.arguments.begin(),
                 loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states));
  for (size_t s = 0, r = 0; s < loop.states; ++s) {
    if (!loop.used[s]) continue;
    Value last = most[r];
    if (!rest.empty() && division.bands[s]) {
      last = ir::concat({last, rest[r]}, 1);
    } else if (!rest.empty() && division.varies[loop.body.params()[s]]) {
      last = last + rest[r];
    }
    results[s] = ir::reshape(last, results[s].shape());
    ++r;
  }
  return results;
}

}  // namespace

ir::GraphPtr tile_loops(const ir::GraphPtr& graph, LoopNotes& notes) {
  return rewrite_loops(graph, [&](ir::Graph& out, const Loop& loop) -> Values {
    std::set<int64_t, std::greater<>> extents;
    bool is_plain_state = true;
    for (size_t s = 0; s < loop.states; ++s) {
      extents.insert(loop.arguments[s].shape().begin(), loop.arguments[s].shape().end());
      is_plain_state = is_plain_state && is_plain(loop.arguments[s].dtype());
    }
    std::string note =
        fmt::format("no state has an axis of {} positions or more", kFewestPositions);
    if (!is_plain_state) note = "its state holds strings or lists of varying shapes";
    if (loop.body.size() > kLargestBody)
      note = fmt::format("its body has more than {} nodes", kLargestBody);
    for (int64_t extent : extents) {
      if (extent < kFewestPositions || !is_plain_state || loop.body.size() > kLargestBody) break;
      try {
        return tile_along(out, loop, extent);
      } catch (const Obstacle& obstacle) {
        if (extent != *extents.begin()) continue;
        const ir::Origin culprit = obstacle.origin ? *obstacle.origin : ir::Origin{"?", "?"};
        note = fmt::format("node \"{}\" ({}) needs all {} positions at each step", culprit.node,
                           culprit.op, extent);
      }
    }
    if (out.origin()) notes[out.origin()->node] = note;
    return {};
  });
}

}  // namespace headrace::passes
