// Buffers, loops and masks.

#include "tile/emitter.h"

#include <algorithm>
#include <numeric>

namespace headrace::tile {

Emitter::Emitter(const IsolatedGroup& subject, const Options& options, Spaces& spaces)
    : graph_(*subject.graph),
      group_(subject.group),
      input_facts_(subject.inputs),
      options_(options),
      spaces_(spaces),
      indexer_(builder_, spaces) {
  for (size_t i = 0; i < group_.inputs.size(); ++i)
    input_of_[group_.inputs[i].node] = static_cast<int>(i);
}

int Emitter::native_lanes(DType dtype) const {
  return options_.target.vector_bytes / std::max(static_cast<int>(size_of(dtype)), 4);
}

int Emitter::bind(Binding binding, DType dtype) {
  const auto same = [&](const Binding& other) {
    return other.role == binding.role && other.index == binding.index;
  };
  if (const auto known = std::ranges::find_if(bindings_, same); known != bindings_.end()) {
    return static_cast<int>(known - bindings_.begin());
  }
  bindings_.push_back(binding);
  return builder_.add_buffer(dtype,
                             binding.role == Binding::Role::Output ? Access::Write : Access::Read);
}

int Emitter::scratch(DType dtype, const Extent& elements) {
  bindings_.push_back({Binding::Role::Scratch});
  return builder_.add_scratch(dtype, elements);
}

int Emitter::output(int index) {
  return bind({Binding::Role::Output, index}, graph_[group_.outputs[index]].type.dtype);
}

Expr Emitter::charged(Expr result, double instructions) {
  const double registers =
      std::max(1.0, static_cast<double>(result.lanes()) / native_lanes(result.dtype()));
  const size_t depth = std::min<size_t>(builder_.depth_of(result), trips_.size() - 1);
  cycles_ += instructions * registers * trips_[depth] / 2;
  return result;
}

Expr Emitter::load(int buffer, const Index& index) {
  const int lanes = indexer_.lanes(index);
  const std::optional<Extent> stride = indexer_.lane_stride(index);
  const Expr mask = mask_for(index);
  if (lanes == 1 || (stride && stride->is(1)))
    return charged(builder_.load(buffer, indexer_.first(index), lanes, mask), 1);
  if (stride && stride->is(2)) return load_every_other(buffer, index);
  ++gathers_;
  const double cost = 1.5 * native_lanes(DType::F32);
  if (!stride || mask.defined())
    return charged(builder_.load(buffer, indexer_.all(index), lanes, mask), 2 * cost);

  // Broadcast loads and blends beat a gather instruction on most CPUs.
  const Expr first = indexer_.first(index);
  const Expr step = builder_.size(*stride);
  Expr result = builder_.splat(builder_.load(buffer, first, 1), lanes);
  for (int lane = 1; lane < lanes; ++lane) {
    std::vector<int> pattern(lanes);
    std::iota(pattern.begin(), pattern.end(), 0);
    pattern[lane] += lanes;
    const Expr element = builder_.load(buffer, first + step * builder_.index(lane), 1);
    result = builder_.shuffle(result, builder_.splat(element, lanes), std::move(pattern));
  }
  return charged(result, cost);
}

// Two loads and a shuffle. The loads overlap by one element, so that neither reaches past the last
// element that is wanted.
Expr Emitter::load_every_other(int buffer, const Index& index) {
  const int lanes = indexer_.lanes(index);
  const Expr mask = mask_for(index);
  const auto load_from = [&](int start) {
    Expr wanted;
    if (mask.defined()) {
      std::vector<int> lane_of(lanes);
      for (int i = 0; i < lanes; ++i) lane_of[i] = (start + i) % 2 == 0 ? (start + i) / 2 : lanes;
      const Expr none = builder_.splat(builder_.literal_bits(DType::Bool, 0), lanes);
      wanted = builder_.shuffle(mask, none, std::move(lane_of));
    }
    return builder_.load(buffer, indexer_.first(index) + builder_.index(start), lanes, wanted);
  };
  std::vector<int> pattern(lanes);
  for (int i = 0; i < lanes; ++i) pattern[i] = 2 * i < lanes ? 2 * i : 2 * i + 1;
  const Expr low = load_from(0);
  return charged(builder_.shuffle(low, load_from(lanes - 1), std::move(pattern)), 4);
}

void Emitter::store_pairs(int buffer, const Index& index, Expr even, Expr odd) {
  const int lanes = indexer_.lanes(index);
  const Expr mask = mask_for(index);
  even = builder_.splat(even, lanes);
  odd = builder_.splat(odd, lanes);
  for (int start : {0, lanes}) {
    std::vector<int> pattern(lanes);
    for (int i = 0; i < lanes; ++i) pattern[i] = (start + i) / 2 + (start + i) % 2 * lanes;
    builder_.store(buffer, indexer_.first(index * 2) + builder_.index(start),
                   builder_.shuffle(even, odd, pattern),
                   mask.defined() ? builder_.shuffle(mask, mask, pattern) : mask);
  }
  cycles_ += trips_.back() * 4 * ceil_div(lanes, native_lanes(even.dtype()));
}

void Emitter::store(int buffer, const Index& index, Expr value) {
  const int lanes = indexer_.lanes(index);
  const bool adjacent = lanes == 1 || indexer_.has_lane_stride(index, 1);
  value = builder_.splat(value, lanes);
  builder_.store(buffer, adjacent ? indexer_.first(index) : indexer_.all(index), value,
                 mask_for(index));
  cycles_ += trips_.back() * (adjacent ? ceil_div(lanes, native_lanes(value.dtype())) : 2 * lanes);
}

void Emitter::store_outputs(const Index& index) {
  // An output may overwrite an input, so every load comes before the first store.
  Exprs values;
  for (ir::Id id : group_.outputs) values.push_back(value(id, index));
  for (size_t i = 0; i < values.size(); ++i) store(output(static_cast<int>(i)), index, values[i]);
}

void Emitter::with_lanes_below(Expr count, int lanes, const std::function<void()>& body) {
  const Expr limit =
      builder_.cast(builder_.apply(Fn::Min, {count, builder_.index(lanes)}), DType::I32);
  const Expr outer = std::exchange(mask_, builder_.lane_numbers(DType::I32, lanes) < limit);
  body();
  mask_ = outer;
}

void Emitter::when(Expr condition, const std::function<void(Expr anchor)>& body) {
  trips_.push_back(trips_.back());
  builder_.when(condition, body);
  trips_.pop_back();
}

Exprs Emitter::walk(const Range& range, const Exprs& initial, const Body& body) {
  const int lanes = range.lanes;
  const Expr step = builder_.index(lanes);
  const auto pass = [&](Expr counter, const Exprs& carried) {
    return body(indexer_.run(counter, lanes, range.extent, lanes, range.origin), carried);
  };
  const bool ragged = !exact_quotient(range.extent, lanes);
  const Expr whole = ragged ? range.end & builder_.index(-lanes) : range.end;
  Exprs carried = initial;
  if (!always_at_most(range.extent, lanes - 1)) {
    trips_.push_back(trips_.back() * std::max(range.length / lanes, 0.01));
    cycles_ += trips_.back() / 2;
    carried = builder_.loop(range.begin, whole, step, carried, [&](Expr at, const Exprs& so_far) {
      builder_.expect_trips(range.length / lanes);
      return pass(at, so_far);
    });
    trips_.pop_back();
  }
  if (!ragged) return carried;
  trips_.push_back(trips_.back() *
                   std::min(1.0, range.length / static_cast<double>(range.extent.typical())));
  carried = builder_.loop(whole, range.end, step, carried, [&](Expr counter, const Exprs& so_far) {
    Exprs next;
    with_lanes_below(range.end - counter, lanes, [&] {
      next = pass(counter, so_far);
      for (size_t i = 0; i < next.size(); ++i) next[i] = builder_.select(mask_, next[i], so_far[i]);
    });
    return next;
  });
  trips_.pop_back();
  return carried;
}

Exprs Emitter::walk_nest(int space, const Extents& extents, size_t from, int lanes,
                         const Exprs& initial, const Body& body) {
  if (from == extents.size()) return body({}, initial);
  const Extent& extent = extents[from];
  if (lanes == kUnrolled && from + 1 == extents.size()) {
    Exprs carried = initial;
    for (int64_t i = 0; i < extent.fixed(); ++i) carried = body({.offset = i}, carried);
    return carried;
  }
  const Extent period = strides_of(extents)[from];
  const Range range{.begin = builder_.index(0),
                    .end = count(extent),
                    .extent = extent,
                    .length = static_cast<double>(extent.typical()),
                    .lanes = from + 1 == extents.size() ? lanes : 1,
                    .origin = LoopOrigin{space, period}};
  return walk(range, initial, [&](const Index& outer, const Exprs& carried) {
    return walk_nest(space, extents, from + 1, lanes, carried,
                     [&](const Index& inner, const Exprs& state) {
                       return body(outer * period + inner, state);
                     });
  });
}

Scheduled Emitter::finish(const Extent& tasks, double cycles_per_task) {
  return {builder_.finish("", tasks, cycles_per_task), std::move(bindings_)};
}

Scheduled settle(const IsolatedGroup& subject, const Options& options,
                 const std::function<Scheduled(Emitter&)>& emit) {
  Spaces spaces;
  while (true) {
    Emitter emitter(subject, options, spaces);
    Scheduled scheduled = emit(emitter);
    if (!spaces.take_change()) return scheduled;
  }
}

}  // namespace headrace::tile
