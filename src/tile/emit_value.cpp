// The code for one element, or one vector of elements, of each primitive.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "ir/build.h"
#include "tile/emitter.h"
#include "tile/math.h"
#include "tile/random.h"
#include "tile/squares.h"

namespace headrace::tile {
namespace {

using ir::Node;
using ir::Prim;

constexpr int64_t kSmallConcat = 64;
constexpr int64_t kFewChannels = 8;
constexpr int64_t kMaxUnrolledWindow = 27;
constexpr int64_t kSmallWindow = 9;
constexpr int64_t kSumBlock = 64;
constexpr int64_t kMaxUnrolledRow = 7;
constexpr int64_t kMaxUnrolledNodes = 600;

/// An index cut around one axis.
struct Around {
  Index outer;
  Index coordinate;
  Index inner;
  Extent inner_size;

  /// The index of `at` in a tensor whose axis has `extent`.
  Index with(const Index& at, const Extent& extent) const {
    return (outer * extent + at) * inner_size + inner;
  }
};

Around cut_around(Indexer& indexer, const Index& index, const Extent& total, const Extent& extent,
                  const Extent& inner_size) {
  Around parts{.inner_size = inner_size};
  std::tie(parts.coordinate, parts.inner) = indexer.divide(index, inner_size);
  if (!total.is(extent * inner_size))
    std::tie(parts.outer, parts.coordinate) = indexer.divide(parts.coordinate, extent);
  return parts;
}

Extent count_of(const Extents& shape, size_t begin, size_t end) {
  return element_count(subshape(shape, static_cast<int>(begin), static_cast<int>(end)));
}

uint64_t bits_of(const Tensor& scalar) {
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.raw(), scalar.bytes());
  return bits;
}

}  // namespace

Index Emitter::start_of(ir::Id start, const Extent& last) {
  auto [entry, is_new] = starts_.try_emplace({start, key_of(last)});
  if (is_new) {
    const int64_t known =
        is_stored(start) ? input_facts_[input_of_.at(start)].factor : known_factor(graph_, start);
    int64_t factor = std::gcd(known, last.constant_term());
    for (const Extent::Term& term : last.terms()) factor = std::gcd(factor, term.coefficient);
    factor = std::max<int64_t>(factor, 1);
    const Expr at_least_zero = builder_.apply(Fn::Max, {value(start, {}), builder_.index(0)});
    Expr clamped = builder_.apply(Fn::Min, {at_least_zero, builder_.size(last)});
    if (factor > 1) clamped = builder_.divide(clamped, builder_.size(factor));
    entry->second = indexer_.atom(clamped, last / factor + 1) * factor;
  }
  return entry->second;
}

Emitter::Place Emitter::resolve(ir::Id id, Index index) {
  // A group's own output is computed here, like any node that is not stored.
  while (!is_stored(id)) {
    const Node& node = graph_[id];
    if (node.prim == Prim::View) {
      const ir::Strided view = ir::strided_of(graph_, node);
      Index source{.offset = view.offset};
      for (size_t j = view.extents.size(); j-- > 0;) {
        Index coordinate = index;
        if (j > 0) std::tie(index, coordinate) = indexer_.divide(index, view.extents[j]);
        source = source + coordinate * view.strides[j];
      }
      index = std::move(source);
    } else if (node.prim == Prim::DynamicSlice) {
      const int64_t axis = node.axis();
      const Extent extent = graph_[node.inputs[0]].type.shape[axis];
      const Extent inner = strides_of(node.type.shape)[axis];
      const Extent run = node.type.shape[axis] * inner;
      const Index start = start_of(node.inputs[1], extent - node.type.shape[axis]) * inner;
      const auto [outer, within] =
          !node.count.is(run) ? indexer_.divide(index, run) : std::pair(Index(), index);
      index = outer * (extent * inner) + within + start;
    } else if (node.prim != Prim::Reshape) {
      break;
    }
    id = node.inputs[0];
  }
  return {id, graph_[id].count.is(1) ? Index() : std::move(index)};
}

void Emitter::prefetch(ir::Id id, const Index& index, const Extent& ahead) {
  const Place place = resolve(id, index);
  if (!is_stored(place.id) || !indexer_.has_lane_stride(place.index, 1)) return;
  builder_.prefetch(bind({Binding::Role::Input, input_of_.at(place.id)}, graph_[id].type.dtype),
                    indexer_.first(place.index + ahead));
}

void Emitter::load_square(ir::Id id, std::vector<Index> indices) {
  const ir::Id given = id;
  for (Index& index : indices) {
    Place place = resolve(given, std::move(index));
    id = place.id;
    index = std::move(place.index);
  }
  if (!is_stored(id)) {
    for (ir::Id input : graph_[id].prim == Prim::Map ? graph_[id].inputs : std::vector<ir::Id>())
      load_square(input, indices);
    return;
  }
  const int side = static_cast<int>(indices.size());
  const std::optional<Extent> stride = indexer_.lane_stride(indices[0]);
  if (!stride || stride->is(0) || stride->is(1)) return;
  for (int row = 0; row < side; ++row) {
    if (indices[row] != indices[0] + row) return;
  }
  const int buffer = bind({Binding::Role::Input, input_of_.at(id)}, graph_[id].type.dtype);
  Exprs square;
  for (int lane = 0; lane < side; ++lane)
    square.push_back(builder_.load(buffer, indexer_.first(indices[0] + *stride * lane), side));
  transpose(square);
  for (int row = 0; row < side; ++row) define(id, indices[row], charged(square[row], 4));
}

void Emitter::define(ir::Id id, const Index& index, Expr value) {
  const Index at = graph_[id].count.is(1) ? Index() : index;
  values_[{id, at, mask_for(at).id}] = value;
}

Expr Emitter::value(ir::Id id, const Index& index) {
  const Place place = resolve(id, index);
  const std::tuple key(place.id, place.index, mask_for(place.index).id);
  if (const auto known = values_.find(key);
      known != values_.end() && builder_.in_scope(known->second)) {
    return known->second;
  }
  const Expr result = compute_node(place.id, place.index);
  values_[key] = result;
  return result;
}

Expr Emitter::compute_node(ir::Id id, const Index& index) {
  const Node& node = graph_[id];
  const DType dtype = node.type.dtype;
  if (is_stored(id)) return load(bind({Binding::Role::Input, input_of_.at(id)}, dtype), index);
  switch (node.prim) {
    case Prim::Constant: return scalar_constant(node);
    case Prim::Size: return builder_.size(node.size_value());
    case Prim::Iota: return charged(builder_.cast(indexer_.all(index), dtype), 1);
    case Prim::Map: {
      Exprs operands;
      for (ir::Id input : node.inputs) operands.push_back(value(input, index));
      // A power has other forms for some exponents, which round differently. So a constant exponent
      // is always compiled in, or the result would depend on `sizes_vary`.
      if (const Node& last = graph_[ir::source_of(graph_, node.inputs.back())];
          node.fn == Fn::Pow && last.prim == Prim::Constant)
        operands[1] = builder_.literal_bits(dtype, bits_of(last.constant()->tensor()));
      if (node.fn == Fn::Bitcast) return builder_.bitcast(operands[0], dtype);
      const Expr result =
          node.fn == Fn::Cast ? builder_.cast(operands[0], dtype) : compute(node.fn, operands);
      return charged(result, ir::cost_of(node.fn));
    }
    case Prim::Pad: return padded(node, index);
    case Prim::Concat: return concatenated(node, index);
    case Prim::Gather: return gathered(node, index);
    case Prim::Random: return drawn(node, index);
    default: HR_ASSERT(node.prim == Prim::Reduce); return reduced(id, index);
  }
}

Expr Emitter::scalar_constant(const Node& node) {
  HR_ASSERT(node.size() == 1);
  const Tensor tensor = node.constant()->tensor();
  const uint64_t bits = bits_of(tensor);
  // Floats are seldom derived from shapes, and functions of a literal have cheaper forms.
  const bool is_fixed = is_float(tensor.dtype()) && (bits == 0 || !options_.sizes_vary);
  return is_fixed ? builder_.literal_bits(tensor.dtype(), bits)
                  : builder_.setting(tensor.dtype(), bits);
}

Expr Emitter::both(Expr a, Expr b) { return !a.defined() ? b : !b.defined() ? a : a & b; }

Emitter::Bounded Emitter::bounded(const Index& coordinate, const Extent& extent, int64_t pitch) {
  const auto [low, high] = indexer_.range(coordinate);
  const Extent last = (extent - 1) * pitch;
  if (always_at_most(high, -1) || always_at_most(last + 1, low)) return {.never = true};
  if (always_at_most(0, low) && always_at_most(high, last) && pitch == 1) return {coordinate};
  auto [entry, is_new] = bounds_.try_emplace({coordinate, key_of(extent), pitch});
  Bounded& result = entry->second;
  if (!is_new) return result;

  const Expr at = indexer_.all(coordinate);
  const Expr limit = builder_.size(last);
  constexpr int64_t kNarrow = INT32_MAX / 2 - 1;
  const DType narrow = at.lanes() > 1 && shown_at_most(-low, kNarrow) &&
                               shown_at_most(high, kNarrow) && shown_at_most(last, kNarrow)
                           ? DType::U32
                           : DType::U64;
  result.inside = builder_.cast(at, narrow) <= builder_.cast(limit, narrow);
  if (pitch == 1 && at.lanes() > 1 && indexer_.has_lane_stride(coordinate, 1)) {
    result.index = indexer_.run(indexer_.first(coordinate), at.lanes(), extent,
                                indexer_.starts_at_multiple(coordinate, 4) ? 4 : 1);
    return result;
  }
  Expr safe = builder_.apply(Fn::Min, {builder_.apply(Fn::Max, {at, builder_.index(0)}), limit});
  if (pitch > 1) {
    const Expr by = builder_.size(pitch);
    const Expr element = builder_.divide(safe, by);
    result.inside = result.inside & builder_.apply(Fn::Eq, {element * by, safe});
    safe = element;
  }
  result.index = indexer_.atom(safe, extent);
  return result;
}

// Lanes for which a vector `condition` is false read no memory. A scalar's index has been clamped.
Expr Emitter::value_under(Expr condition, ir::Id id, const Index& index) {
  const Expr outer = mask_;
  if (condition.defined() && condition.lanes() > 1) mask_ = both(mask_, condition);
  const Expr result = value(id, index);
  mask_ = outer;
  return result;
}

Expr Emitter::padded(const Node& node, const Index& index) {
  const Extents& source = graph_[node.inputs[0]].type.shape;
  const ir::Padding& padding = node.padding();
  const Expr fill = value(node.inputs[1], {});
  Index rest = index;
  Index inner;
  Expr inside;
  Extent stride = 1;
  const auto plain = [&](size_t axis) { return source[axis].is(node.type.shape[axis]); };
  // Neighbouring axes without padding stay one coordinate. A few channels join the padded axis
  // before them, so that the lanes run across pixels.
  for (size_t end = source.size(); end > 0;) {
    size_t begin = end - 1;
    while (begin > 0 && plain(begin) && plain(begin - 1)) --begin;
    const Extent run = plain(begin) ? count_of(source, begin, end) : 1;
    if (plain(begin) && begin > 0 && end == source.size() && run.typical() < kFewChannels &&
        padding.interior[begin - 1] == 0)
      --begin;
    const Extent extent = count_of(node.type.shape, begin, end);
    const Extent held = plain(begin) ? extent : source[begin] * run;
    Index coordinate = rest;
    if (begin > 0) std::tie(rest, coordinate) = indexer_.divide(rest, extent);
    if (!plain(begin)) {
      const Bounded safe =
          bounded(coordinate + -padding.low[begin] * run, held, padding.interior[begin] + 1);
      if (safe.never) return fill;
      coordinate = safe.index;
      inside = both(inside, safe.inside);
    }
    inner = inner + coordinate * stride;
    stride *= held;
    end = begin;
  }
  const Expr element = value_under(inside, node.inputs[0], inner);
  return inside.defined() ? charged(builder_.select(inside, element, fill), 1) : element;
}

Expr Emitter::concatenated(const Node& node, const Index& index) {
  // Each part is one run of the elements from the axis on.
  const int64_t axis = node.axis();
  const Extent inner = strides_of(node.type.shape)[axis];
  const Around parts = cut_around(indexer_, index, node.count, node.type.shape[axis] * inner, 1);
  const int lanes = indexer_.lanes(index);
  const bool may_skip = node.typical_size() > kSmallConcat &&
                        indexer_.has_lane_stride(parts.coordinate, lanes > 1 ? 1 : 0);
  Expr result = builder_.splat(builder_.literal_bits(node.type.dtype, 0), lanes);
  Extent begin;
  for (ir::Id part : node.inputs) {
    const Extent extent = graph_[part].type.shape[axis] * inner;
    const Index within = parts.coordinate + -begin;
    begin += extent;
    const auto merge = [&](const Index& at) {
      const Bounded safe = bounded(at, extent);
      if (safe.never) return result;
      const Expr element =
          builder_.splat(value_under(safe.inside, part, parts.with(safe.index, extent)), lanes);
      return safe.inside.defined() ? charged(builder_.select(safe.inside, element, result), 1)
                                   : element;
    };
    if (!may_skip) {
      result = merge(within);
      continue;
    }
    // The part is computed only if a lane lies in it. Its index depends on the anchor, so that its
    // code stays inside the test.
    const Expr first = indexer_.first(within);
    const Expr needed = (builder_.index(-lanes) < first) & (first < builder_.size(extent));
    trips_.push_back(trips_.back() / static_cast<double>(node.inputs.size()));
    result = builder_.when(needed, {result}, [&](Expr anchor, const Exprs&) {
      return Exprs{merge(within + indexer_.atom(anchor, 2) * 4)};
    })[0];
    trips_.pop_back();
  }
  return result;
}

Expr Emitter::gathered(const Node& node, const Index& index) {
  const Extents& source = graph_[node.inputs[0]].type.shape;
  const int64_t axis = node.axis();
  const Around parts = cut_around(indexer_, index, node.count, graph_[node.inputs[1]].count,
                                  strides_of(source)[axis]);
  const Expr given = builder_.cast(value(node.inputs[1], parts.coordinate), DType::I64);
  const Expr safe = builder_.apply(Fn::Min, {builder_.apply(Fn::Max, {given, builder_.index(0)}),
                                             builder_.size(source[axis] - 1)});
  return value(node.inputs[0], parts.with(indexer_.atom(safe, source[axis]), source[axis]));
}

Expr Emitter::drawn(const Node& node, const Index& index) {
  const Stream stream{node.distribution(), node.type.dtype, value(node.inputs[0], {}),
                      value(node.inputs[1], {}), value(node.inputs[2], {})};
  const int lanes = indexer_.lanes(index);
  const int block = values_per_block(stream);
  if (lanes % block == 0 && indexer_.has_lane_stride(index, 1) &&
      indexer_.starts_at_multiple(index, block)) {
    return charged(draw_consecutive(stream, indexer_.first(index), lanes), 70);
  }
  return charged(draw_at(stream, indexer_.all(index)), 250);
}

Expr Emitter::accumulate(const Node& reduce, Expr total, const Index& index) {
  const Place place = resolve(reduce.inputs[0], index);
  const Node& term = graph_[place.id];
  if (reduce.fn == Fn::Add && is_float(reduce.type.dtype) && term.prim == Prim::Map &&
      term.fn == Fn::Mul && !is_stored(place.id)) {
    const Expr a = value(term.inputs[0], place.index);
    return charged(builder_.fma(a, value(term.inputs[1], place.index), total), 1);
  }
  return charged(compute(reduce.fn, {total, value(place.id, place.index)}), 2);
}

// Each block starts from zero, so that no term is added to a total far larger than itself.
Exprs Emitter::sum_in_blocks(int space, const Extents& loops, int lanes, Expr zero,
                             const Body& add_term) {
  const Extent period = strides_of(loops)[0];
  const int step = loops.size() == 1 ? lanes : 1;
  const Extent length = ceil_div(kSumBlock, period) * step;
  const Extent blocks = ceil_div(loops[0], length);
  const Range all{.begin = builder_.index(0),
                  .end = count(blocks),
                  .extent = blocks,
                  .length = static_cast<double>(blocks.typical())};
  return walk(all, {zero}, [&](const Index& block, const Exprs& total) {
    const Expr begin = indexer_.first(block) * count(length);
    const Range some{.begin = begin,
                     .end = builder_.apply(Fn::Min, {begin + count(length), count(loops[0])}),
                     .extent = loops[0],
                     .length = static_cast<double>(std::min(length.typical(), loops[0].typical())),
                     .lanes = step,
                     .origin = LoopOrigin{space, period}};
    const Exprs part = walk(some, {zero}, [&](const Index& outer, const Exprs& so_far) {
      return walk_nest(space, loops, 1, lanes, so_far, [&](const Index& inner, const Exprs& sum) {
        return add_term(outer * period + inner, sum);
      });
    });
    return Exprs{total[0] + part[0]};
  });
}

Expr Emitter::identity_of(const Node& reduce) {
  const DType dtype = reduce.type.dtype;
  return builder_.literal_bits(dtype, bits_of(ir::identity_of(reduce.fn, dtype)));
}

void Emitter::reduce_together(ir::Id id, const std::vector<Index>& indices) {
  const Node& node = graph_[id];
  const Extent extent = graph_[node.inputs[0]].count / node.count;
  const auto add_terms = [&](const Index& at, Exprs totals) {
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i] = accumulate(node, totals[i], indices[i] * extent + at);
    return totals;
  };
  const Extents loops =
      always_at_most(extent, kSmallWindow) ? Extents{extent} : spaces_.loops(id, extent);
  const Exprs totals = walk_nest(
      id, loops, 0, always_at_most(loops.back(), kSmallWindow) ? kUnrolled : 1,
      Exprs(indices.size(), builder_.splat(identity_of(node), indexer_.lanes(indices[0]))),
      add_terms);
  for (size_t i = 0; i < totals.size(); ++i) define(id, indices[i], totals[i]);
}

Expr Emitter::reduced(ir::Id id, const Index& index) {
  const Node& node = graph_[id];
  const Extent extent = graph_[node.inputs[0]].count / node.count;
  const int lanes = indexer_.lanes(index);
  const Index row = index * extent;
  Expr total = identity_of(node);

  const int64_t longest = lanes > 1 ? kMaxUnrolledWindow : 3;
  if (extent.is_fixed() && extent <= longest &&
      extent * unrolled_ * std::ssize(group_.members) <= kMaxUnrolledNodes) {
    unrolled_ *= extent.fixed();
    for (int64_t i = 0; i < extent; ++i) total = accumulate(node, total, row + i);
    unrolled_ /= extent.fixed();
    return total;
  }

  // With lanes on the outputs, each lane sums its own terms. Otherwise the lanes share one sum.
  const Expr outer_mask = std::exchange(mask_, mask_for(index));
  const int depth = std::max(indexer_.depth(index), mask_.defined() ? builder_.depth_of(mask_) : 0);
  const std::vector<double> outer_trips = trips_;
  trips_.resize(std::min<size_t>(depth + 1, trips_.size()));
  const Extents loops = spaces_.loops(id, extent);
  const int native = native_lanes(node.type.dtype);
  const bool is_window = loops.size() > 1 && always_at_most(loops.back(), kMaxUnrolledRow);
  const int shared = lanes > 1                               ? (is_window ? kUnrolled : 1)
                     : loops.back().typical() >= 64 * native ? 4 * native
                                                             : native;
  builder_.at_depth(depth, [&] {
    const Exprs start = {builder_.splat(total, std::max(lanes, shared))};
    const auto add_term = [&](const Index& at, const Exprs& so_far) {
      return Exprs{accumulate(node, so_far[0], row + at)};
    };
    const bool is_long_sum = node.fn == Fn::Add && is_float(node.type.dtype) &&
                             !always_at_most(extent, 2 * kSumBlock * std::max(shared, 1));
    const Exprs sums = is_long_sum ? sum_in_blocks(id, loops, shared, start[0], add_term)
                                   : walk_nest(id, loops, 0, shared, start, add_term);
    total = lanes > 1 ? sums[0] : charged(builder_.reduce_lanes(node.fn, sums[0]), 16);
  });
  trips_ = outer_trips;
  mask_ = outer_mask;
  return total;
}

}  // namespace headrace::tile
