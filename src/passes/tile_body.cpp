#include "passes/tile_body.h"

#include <algorithm>
#include <map>

#include "ir/key.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// A term of a 16-bit total could overflow where the total does not.
DType term_dtype(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

/// The first dimension from `begin` on that has the extent, if there is one.
std::optional<int> dimension_with(const Extents& shape, const Extent& extent, int64_t begin = 0) {
  for (int64_t dimension = begin; dimension < std::ssize(shape); ++dimension) {
    if (shape[dimension].is(extent)) return static_cast<int>(dimension);
  }
  return std::nullopt;
}

/// The reduced dimension of a Reduce's input that holds the positions, if there is one.
std::optional<int> reduced_positions(const ir::Graph& body, const Node& reduce,
                                     const Extent& extent) {
  const Extents& shape = body[reduce.inputs[0]].type.shape;
  return dimension_with(shape, extent, std::ssize(shape) - reduce.reduced_axes());
}

// A product of many factors is left out: its parts can overflow where the whole does not.
bool is_total(const ir::Graph& body, const Node& node, const Extent& extent) {
  if (node.prim == Prim::Dot) return body[node.inputs[0]].type.shape[2].is(extent);
  return node.prim == Prim::Reduce && node.fn != Fn::Mul && reduced_positions(body, node, extent);
}

[[noreturn]] void blocked(const ir::Graph& body, const Division& division, Id id) {
  // The node at which the positions meet explains more than the one that needed them apart.
  while (body[id].prim != Prim::Reduce && body[id].prim != Prim::Dot &&
         body[id].prim != Prim::Extern) {
    const std::vector<Id>& inputs = body[id].inputs;
    const auto input =
        std::ranges::find_if(inputs, [&](Id other) { return division.varies[other]; });
    if (input == inputs.end() || division.is_many(body[id].count)) break;
    id = *input;
  }
  throw Obstacle{body[id].origin};
}

/// Whether running a node several times does no more than running it once.
bool is_repeatable(const Node& node) {
  if (!node.effect || node.prim == Prim::Check) return true;
  if (node.prim == Prim::Extern) return false;
  return std::ranges::all_of(node.bodies(), [](const ir::GraphPtr& body) {
    for (Id id = 0; id < body->size(); ++id) {
      if (!is_repeatable((*body)[id])) return false;
    }
    return true;
  });
}

/// What the next value of a state needs, down to the totals.
std::vector<Id> needed_by(const Loop& loop, const Division& division, Id root) {
  return ir::nodes_beneath(loop.body, root, [&](Id id) {
    return division.varies[id] && is_total(loop.body, loop.body[id], division.extent);
  });
}

class TileBody {
 public:
  TileBody(const Loop& loop, const Division& division, const Tiling& tiling)
      : loop_(loop), old_(loop.body), division_(division), tiling_(tiling) {}

  ir::GraphPtr build(Round round) {
    add_params(0, loop_.states);
    const Value step = division_.has_recurrence ? body_->add_param({DType::I32, {}}) : Value();
    Values records;
    for (Id id : division_.totals)
      records.push_back(body_->add_param(record_type(old_[id], round)));
    add_params(loop_.states, old_.params().size());
    tile_ = body_->add_param({DType::I64, {}});

    for (Id id = 0; id < old_.size(); ++id) {
      if (!is_repeatable(old_[id])) throw Obstacle{old_[id].origin};
      if (old_[id].effect) whole(id);
    }
    const Value proceed = whole(old_.results()[0]);
    body_->add_result(round.is_limit ? proceed && step + 1 < round.steps : proceed);
    for (size_t s = 0; s < loop_.states; ++s) {
      const auto axis = axis_of_param(s);
      body_->add_result(axis                                 ? banded(loop_.next(s), *axis)
                        : division_.varies[old_.params()[s]] ? params_[s]
                                                             : whole(loop_.next(s)));
    }
    if (step.defined()) body_->add_result(step + 1);
    for (size_t t = 0; t < records.size(); ++t) {
      const Value row = ir::expand_dims(term_of(old_[division_.totals[t]]), 0);
      body_->add_result(ir::dynamic_update(records[t], row, 0, step));
    }
    return body_;
  }

 private:
  std::optional<Axis> axis_of_param(size_t position) const {
    return position < loop_.states ? division_.axes[position] : std::nullopt;
  }

  void add_params(size_t begin, size_t end) {
    for (size_t p = begin; p < end; ++p) {
      ir::Type type = old_[old_.params()[p]].type;
      if (const auto axis = axis_of_param(p))
        type.shape = narrowed(type.shape, *axis, tiling_.length);
      params_.push_back(body_->add_param(std::move(type)));
    }
  }

  Value copy(const Node& node, const Values& inputs) {
    body_->set_origin(node.origin);
    return ir::rebuild(*body_, node, inputs);
  }

  Value whole(Id id) {
    if (const auto known = whole_.find(id); known != whole_.end()) return known->second;
    const Node& node = old_[id];
    if (division_.varies[id]) blocked(old_, division_, id);
    if (node.prim == Prim::Param) return params_[node.position()];
    // Every tile would repeat work that cannot be done in part.
    const bool is_lazy = ir::is_pointwise(node.prim) || node.prim == Prim::Concat ||
                         node.prim == Prim::Pad || node.prim == Prim::DynamicSlice ||
                         node.prim == Prim::Gather || node.prim == Prim::Random;
    Values inputs;
    for (Id input : node.inputs) {
      if (!is_lazy && (division_.is_many(old_[input].count) || division_.is_many(node.count)))
        blocked(old_, division_, id);
      inputs.push_back(whole(input));
    }
    return whole_[id] = copy(node, inputs);
  }

  Value banded(Id id, const Axis& axis) {
    if (const auto known = banded_.find({id, axis}); known != banded_.end()) return known->second;
    const Node& node = old_[id];
    if (node.prim == Prim::Param && axis_of_param(node.position()) == axis)
      return params_[node.position()];
    if ((node.known && node.prim != Prim::View) || !aligned_reaches_of(old_, node, axis))
      return banded_[{id, axis}] = tiling_.part(whole(id), axis, tile_);
    const auto operand = [&](size_t i, const std::optional<Range>& inner) {
      return inner ? banded(node.inputs[i], inner->axis) : whole(node.inputs[i]);
    };
    const Range range{axis, tile_ * tiling_.length + tiling_.first, tiling_.length};
    return banded_[{id, axis}] = part_of_node(*body_, old_, node, range, operand);
  }

  /// This tile's term of a total.
  Value term_of(const Node& total) {
    const auto along = [&](int input, int dimension) {
      const Id id = total.inputs[input];
      return ir::cast(banded(id, axis_of(old_[id].type.shape, dimension)),
                      term_dtype(total.type.dtype));
    };
    if (total.prim == Prim::Dot) return copy(total, {along(0, 2), along(1, 1)});
    return copy(total, {along(0, reduced_positions(old_, total, division_.extent).value_or(0))});
  }

  const Loop& loop_;
  const ir::Graph& old_;
  const Division& division_;
  const Tiling& tiling_;
  std::shared_ptr<ir::Graph> body_ = std::make_shared<ir::Graph>();
  Values params_;
  Value tile_;
  std::map<Id, Value> whole_;
  std::map<std::pair<Id, Axis>, Value> banded_;
};

void mark_varying(const Loop& loop, Division& division) {
  const ir::Graph& body = loop.body;
  std::vector<bool>& varies = division.varies;
  for (bool changed = true; changed;) {
    for (Id id = 0; id < body.size(); ++id) {
      const Node& node = body[id];
      // A sum over the positions is shared out even if no state goes into it.
      if ((node.prim == Prim::Reduce && is_total(body, node, division.extent)) ||
          std::ranges::any_of(node.inputs, [&](Id input) { return varies[input]; }))
        varies[id] = true;
    }
    changed = false;
    for (size_t s = 0; s < loop.states; ++s) {
      if (varies[loop.next(s)] && !varies[body.params()[s]])
        varies[body.params()[s]] = changed = true;
    }
  }
}

}  // namespace

Division::Division(const Loop& loop, const Extent& positions, int64_t fewest)
    : extent(positions),
      many(positions.is_fixed() ? positions.fixed() : fewest),
      axes(loop.states),
      varies(loop.body.size()) {
  const ir::Graph& body = loop.body;
  for (size_t s = 0; s < loop.states; ++s) {
    const Extents& shape = loop.arguments[s].extents();
    const std::optional<int> dimension = dimension_with(shape, extent);
    if (!dimension || loop.arguments[s].count().is(0)) continue;
    axes[s] = axis_of(shape, *dimension);
    varies[body.params()[s]] = true;
  }
  mark_varying(loop, *this);
  for (size_t s = 0; s < loop.states; ++s) {
    if (axes[s] || !varies[body.params()[s]]) continue;
    has_recurrence = true;
    for (Id id : needed_by(loop, *this, loop.next(s))) {
      const Node& node = body[id];
      if (!varies[id]) continue;
      if (node.prim == Prim::Param && axes[node.position()]) blocked(body, *this, loop.next(s));
      if (is_total(body, node, extent) && std::ranges::count(totals, id) == 0) totals.push_back(id);
    }
  }
}

bool Division::is_many(const Extent& count) const {
  return !count.is(0) && (exact_quotient(count, extent) || count >= many);
}

Value Tiling::part(Value whole, const Axis& axis, Value tile) const {
  ir::Graph& graph = whole.graph();
  const Value covered = take(whole, {axis, ir::integer(graph, DType::I64, first), length * count});
  return ir::reshape(take(covered, {{length * count, axis.inner}, tile * length, length}),
                     narrowed(whole.extents(), axis, length));
}

ir::Type record_type(const Node& total, Round round) {
  return {term_dtype(total.type.dtype), joined({round.steps}, total.type.shape)};
}

Fn combiner_of(const Node& total) { return total.prim == Prim::Dot ? Fn::Add : total.fn; }

ir::GraphPtr tile_body(const Loop& loop, const Division& division, const Tiling& tiling,
                       Round round) {
  return TileBody(loop, division, tiling).build(round);
}

ir::GraphPtr recurrence_body(const Loop& loop, const Division& division, Round round) {
  const ir::Graph& old = loop.body;
  const auto body = std::make_shared<ir::Graph>();
  const Value step = body->add_param({DType::I32, {}});
  body->add_param({DType::Bool, {}});
  Values copies(old.size());
  std::vector<Id> roots = {old.results()[0]};
  for (size_t p = 0; p < old.params().size(); ++p) {
    if (p < loop.states && division.axes[p]) continue;
    copies[old.params()[p]] = body->add_param(old[old.params()[p]].type);
    if (p < loop.states) roots.push_back(loop.next(p));
  }
  Values records;
  for (Id id : division.totals) records.push_back(body->add_param(record_type(old[id], round)));
  for (size_t t = 0; t < records.size(); ++t) {
    const Node& total = old[division.totals[t]];
    const Value row = ir::reshape(ir::dynamic_slice(records[t], 0, step, 1), total.type.shape);
    copies[division.totals[t]] = ir::cast(row, total.type.dtype);
  }
  for (Id root : roots) {
    for (Id id : needed_by(loop, division, root)) {
      if (!copies[id].defined()) copies[id] = copy_node(*body, old[id], copies);
    }
  }
  const Value proceed = copies[roots[0]];
  body->add_result(round.is_limit ? proceed && step + 1 < round.steps : proceed);
  body->add_result(step + 1);
  for (Id root : roots) body->add_result(copies[root]);
  return body;
}

}  // namespace headrace::passes
