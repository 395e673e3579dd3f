#include "lower/control/trips.h"

#include <algorithm>

#include "reference/interpreter.h"

namespace headrace::lower {
namespace {

using ir::Prim;
using Wide = __int128_t;

constexpr int64_t kMaxSimulatedNodes = 100'000;
constexpr int64_t kMaxSimulatedElements = 16;
constexpr int kMaxChain = 64;

bool is_counter_type(Value value) {
  return value.count().is(1) && (value.dtype() == DType::I32 || value.dtype() == DType::I64);
}

bool is_map(Value value, Fn fn) { return value.prim() == Prim::Map && value.node().fn == fn; }

/// `base + offset`.
struct Sum {
  Value base;
  Wide offset = 0;
};

Sum as_sum(Value value) {
  Sum sum{value};
  for (int steps = 0; steps < kMaxChain && !sum.base.node().known; ++steps) {
    const Value x = sum.base;
    const bool adds = is_map(x, Fn::Add);
    const bool widens =
        is_map(x, Fn::Cast) && x.input(0).dtype() == DType::I32 && x.dtype() == DType::I64;
    if (widens || x.prim() == Prim::Reshape) {
      sum.base = x.input(0);
    } else if (!adds && !is_map(x, Fn::Sub)) {
      break;
    } else if (const std::optional<int64_t> right = known_integer(x.input(1))) {
      sum = {x.input(0), adds ? sum.offset + *right : sum.offset - *right};
    } else if (const std::optional<int64_t> left = known_integer(x.input(0)); left && adds) {
      sum = {x.input(1), sum.offset + *left};
    } else {
      break;
    }
  }
  return sum;
}

/// A value that is `start + slope * t` in iteration t, counting from zero.
struct Line {
  Wide start;
  Wide slope;
  Interval limits;

  bool fits_until(Wide t) const {
    const auto [low, high] = std::minmax({start, start + slope * t});
    return low >= limits.low && high <= limits.high;
  }
};

std::optional<Line> as_line(std::span<const Recurrence> state, Value value) {
  if (!is_counter_type(value)) return std::nullopt;
  if (const std::optional<int64_t> fixed = known_integer(value)) return Line{*fixed, 0, {}};
  const Sum sum = as_sum(value);
  for (const Recurrence& counter : state) {
    if (!counter.current.is(sum.base)) continue;
    const std::optional<int64_t> step = step_of(counter);
    const std::optional<int64_t> initial = known_integer(counter.initial);
    if (step && initial) return Line{sum.offset + *initial, *step, limits_of(sum.base.dtype())};
  }
  return std::nullopt;
}

Values terms_of(Value condition) {
  Values terms;
  for (Values pending = {condition}; !pending.empty();) {
    const Value term = pending.back();
    pending.pop_back();
    if (is_map(term, Fn::And) && std::ssize(terms) + std::ssize(pending) < kMaxChain) {
      pending.insert(pending.end(), {term.input(0), term.input(1)});
    } else if (term.prim() == Prim::Reshape) {
      pending.push_back(term.input(0));
    } else {
      terms.push_back(term);
    }
  }
  return terms;
}

bool is_comparison(Value term) { return is_map(term, Fn::Lt) || is_map(term, Fn::Le); }

// For conditions such as `i < n && j <= m` on counters.
TripCount solve(std::span<const Recurrence> state, Value again) {
  std::optional<Wide> trips;
  bool is_exact = true;
  std::vector<Line> lines;
  for (Value term : terms_of(again)) {
    const auto left = is_comparison(term) ? as_line(state, term.input(0)) : std::nullopt;
    const auto right = left ? as_line(state, term.input(1)) : std::nullopt;
    if (!left || !right) {
      is_exact = false;
      continue;
    }
    lines.insert(lines.end(), {*left, *right});
    const Wide gap = right->start - left->start + (is_map(term, Fn::Le) ? 1 : 0);
    const Wide closing = left->slope - right->slope;
    if (gap > 0 && closing <= 0) continue;
    const Wide count = gap <= 0 ? 1 : (gap + closing - 1) / closing + 1;
    trips = std::min(count, trips.value_or(count));
  }
  if (!trips || *trips > kMaxElements) return {};
  const auto fits = [&](const Line& line) { return line.fits_until(*trips - 1); };
  if (!std::ranges::all_of(lines, fits)) return {};
  return {.bound = static_cast<int64_t>(*trips), .is_exact = is_exact};
}

/// The part of a loop that decides when it ends.
struct Slice {
  std::vector<size_t> state;
  /// Known values that it reads, which are computed once.
  Values tables;
};

std::optional<Slice> slice_of(std::span<const Recurrence> state, Value again) {
  Slice slice;
  std::unordered_set<ir::Id> seen;
  for (Values pending = {again}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    const ir::Node& node = value.node();
    if (!seen.insert(value.id()).second || node.prim == Prim::Constant) continue;
    if (node.known) {
      slice.tables.push_back(value);
    } else if (!node.count.is_fixed() || node.prim == Prim::Size ||
               node.size() > kMaxSimulatedElements || !ir::is_tensor_op(node.prim)) {
      return std::nullopt;
    } else if (node.prim == Prim::Param) {
      const auto own = std::ranges::find_if(
          state, [&](const Recurrence& recurrence) { return recurrence.current.is(value); });
      if (own == state.end() || !own->initial.node().known) return std::nullopt;
      slice.state.push_back(own - state.begin());
      pending.push_back(own->next);
    } else {
      for (int i = 0; i < std::ssize(node.inputs); ++i) pending.push_back(value.input(i));
    }
  }
  return slice;
}

void step_through(Lowering::Simulation& simulation, std::vector<Tensor> arguments, size_t count) {
  Workers caller;
  simulation.ranges.assign(count, {INT64_MAX, INT64_MIN});
  const int64_t most = kMaxSimulatedNodes / simulation.graph->size();
  for (int64_t trips = 1; trips <= most; ++trips) {
    for (size_t i = 0; i < count; ++i) {
      if (!is_signed(arguments[i].dtype())) continue;
      Interval& range = simulation.ranges[i];
      for (int64_t x : to_ints(arguments[i]))
        range = {std::min(range.low, x), std::max(range.high, x)};
    }
    const std::vector<Tensor> results = reference::run(*simulation.graph, arguments, caller);
    if (!*results[0].data<bool>()) {
      simulation.trips = trips;
      return;
    }
    std::copy(results.begin() + 1, results.end(), arguments.begin());
  }
}

// For any other condition that depends on no input, such as a time that a table advances.
void simulate(Lowering& lowering, std::span<const Recurrence> state, Value again,
              TripCount& count) {
  const std::optional<Slice> slice = slice_of(state, again);
  if (!slice) return;
  Values params;
  Values sources;
  Region region{.results = {again}};
  for (size_t i : slice->state) {
    params.push_back(state[i].current);
    sources.push_back(state[i].initial);
    region.results.push_back(state[i].next);
  }
  params.insert(params.end(), slice->tables.begin(), slice->tables.end());
  sources.insert(sources.end(), slice->tables.begin(), slice->tables.end());

  const ir::GraphPtr graph = extract(lowering.graph(), params, region);
  KeyWriter key;
  key.graph(*graph);
  for (Value source : sources) key.number(source.id());
  const auto [entry, is_new] = lowering.simulations.try_emplace(key.take());
  Lowering::Simulation& simulation = entry->second;
  if (is_new) {
    simulation.graph = graph;
    std::vector<Tensor> arguments;
    for (Value source : sources) {
      const std::optional<Tensor> tensor = known_tensor(source);
      if (!tensor) return;
      arguments.push_back(*tensor);
    }
    step_through(simulation, std::move(arguments), slice->state.size());
  }
  if (simulation.trips < 0) return;
  count.bound = simulation.trips;
  count.is_exact = true;
  for (size_t i = 0; i < slice->state.size(); ++i) {
    const Interval range = simulation.ranges[i];
    if (range.low <= range.high) count.ranges[slice->state[i]] = range;
  }
}

}  // namespace

std::optional<int64_t> step_of(const Recurrence& recurrence) {
  if (!is_counter_type(recurrence.current)) return std::nullopt;
  const Sum sum = as_sum(recurrence.next);
  if (!sum.base.is(recurrence.current) || sum.offset < INT32_MIN || sum.offset > INT32_MAX)
    return {};
  return static_cast<int64_t>(sum.offset);
}

TripCount count_trips(Lowering& lowering, std::span<const Recurrence> state, Value first,
                      Value again) {
  TripCount count = solve(state, again);
  for (const Recurrence& recurrence : state) {
    count.ranges.push_back(limits_of(recurrence.current.dtype()));
  }
  if (!count.is_exact) simulate(lowering, state, again, count);
  count.is_exact = count.is_exact && known_integer(first) == 1;
  for (size_t i = 0; count.bound > 0 && i < state.size(); ++i) {
    const std::optional<int64_t> step = step_of(state[i]);
    if (!step) continue;
    const Interval start = lowering.ranges().of(state[i].initial);
    const Wide travel = Wide{*step} * (count.bound - 1);
    const Wide low = start.low + std::min<Wide>(travel, 0);
    const Wide high = start.high + std::max<Wide>(travel, 0);
    if (low >= count.ranges[i].low && high <= count.ranges[i].high) {
      count.ranges[i] = {static_cast<int64_t>(low), static_cast<int64_t>(high)};
    }
  }
  return count;
}

std::optional<Value> last_value(std::span<const Recurrence> state, const Recurrence& recurrence,
                                int64_t trips) {
  if (trips > INT32_MAX) return std::nullopt;
  if (const std::optional<int64_t> step = step_of(recurrence))
    return folded(recurrence.initial + *step * trips);
  const Value next = recurrence.next;
  if (next.prim() != Prim::DynamicUpdate || !next.extents().is({trips}) ||
      !next.input(0).is(recurrence.current)) {
    return std::nullopt;
  }
  const std::optional<Line> row = as_line(state, next.input(2));
  const std::optional<Line> value = as_line(state, next.input(1));
  if (!row || !value || row->start != 0 || row->slope != 1 || !value->fits_until(trips - 1))
    return std::nullopt;
  return ir::iota(next.graph(), next.dtype(), {trips}) * static_cast<int64_t>(value->slope) +
         static_cast<int64_t>(value->start);
}

Values limits_in(std::span<const Recurrence> state, Value again) {
  Values limits;
  for (Value term : terms_of(again)) {
    for (int side = 0; side < 2 && is_comparison(term); ++side) {
      const Value other = term.input(1 - side);
      if (as_line(state, term.input(side)) && !as_line(state, other)) limits.push_back(other);
    }
  }
  return limits;
}

}  // namespace headrace::lower
