#include "lower/compose/random_stream.h"

#include <random>

#include "kernels/random/random.h"

namespace headrace::lower {
namespace {

constexpr int kPhilox = 1;
constexpr int kAutomatic = 3;
constexpr int64_t kScramblingKey = 0x02461E293EC8F720;

Value word(ir::Graph& graph, uint64_t value) {
  return ir::integer(graph, DType::U64, static_cast<int64_t>(value));
}

Value element(Value vector, int64_t i) {
  return ir::cast(ir::reshape(ir::slice_axis(vector, 0, i, 1), {}), DType::U64);
}

/// A state holds the counter's low half, its high half, and the key.
Stream stream_of_state(Value state) {
  return {element(state, 2), element(state, 0), element(state, 1)};
}

Value state_after(const Stream& stream, Value blocks) {
  const Value low = stream.counter_low + blocks;
  return ir::stack({low, stream.counter_high + ir::cast(low < blocks, DType::U64), stream.key}, 0);
}

uint64_t entropy() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Stream seeded_stream(const Op& op, const Extent& blocks) {
  const auto seed = static_cast<uint64_t>(op.attr_int("seed", 0));
  const auto seed2 = static_cast<uint64_t>(op.attr_int("seed2", 0));
  const Stream stream = stream_of_state(op.read_state([seed, seed2] {
    if (seed == 0 && seed2 == 0) return Tensor::of<uint64_t>({0, entropy(), entropy()});
    return Tensor::of<uint64_t>({0, seed2, seed});
  }));
  op.write_state(state_after(stream, ir::integer(op.graph(), DType::U64, blocks)));
  return stream;
}

Stream scrambled_stream(Value seed) {
  require(seed.shape() == Shape{2} && is_integer(seed.dtype()),
          "seed must be two integers, but is {} of shape {}", seed.dtype(), seed.shape());
  const Stream scrambler{word(seed.graph(), kScramblingKey), element(seed, 0), element(seed, 1)};
  const Value bits = draw(scrambler, ir::Distribution::Bits, {DType::U64, {2}});
  return {element(bits, 0), word(seed.graph(), 0), element(bits, 1)};
}

Stream keyed_stream(const Op& op, const Extent& /*blocks*/) {
  const Value key = op[1];
  const Value counter = op[2];
  require(key.type() == Type{DType::U64, {1}}, "key must be one uint64, but is {} of shape {}",
          key.dtype(), key.shape());
  require(counter.dtype() == DType::U64 && counter.rank() == 1 && counter.size() >= 2,
          "counter must be at least two uint64, but is {} of shape {}", counter.dtype(),
          counter.shape());
  require_philox(op, 3);
  return {element(key, 0), element(counter, 0), element(counter, 1)};
}

Stream generator_stream(const Op& op, const Extent& blocks) {
  require_philox(op, 1);
  return advance_generator(op, ir::integer(op.graph(), DType::U64, blocks));
}

Stream advance_generator(const Op& op, Value blocks) {
  const Value state = op.read_variable(0);
  require(state.dtype() == DType::I64 && state.rank() == 1 && state.size() >= 3,
          "a generator's state must be at least three int64, but is {} of shape {}", state.dtype(),
          state.shape());
  const Stream stream = stream_of_state(state);
  Values parts = {ir::cast(state_after(stream, blocks), DType::I64)};
  if (state.size() > 3) parts.push_back(ir::slice_axis(state, 0, 3, state.size() - 3));
  op.write_variable(0, ir::concat(parts, 0));
  return stream;
}

Stream unpredictable_stream(const Op& op, const Extent& /*blocks*/) {
  const auto run = [](std::span<const Tensor>, std::span<Tensor> outputs, Workers&) {
    for (uint64_t& value : outputs[0].values<uint64_t>()) value = entropy();
  };
  return stream_of_state(
      ir::call(op.graph(), {{"entropy", run}, {{DType::U64, {3}}}}, {}, true)[0]);
}

void require_philox(const Op& op, int input) {
  const Value algorithm = op[input];
  require(algorithm.rank() == 0 && is_integer(algorithm.dtype()),
          "the algorithm must be an integer scalar, but is {} of shape {}", algorithm.dtype(),
          algorithm.shape());
  const auto verify = [](std::span<const Tensor> details) {
    const int64_t id = to_ints(details[0])[0];
    require(id == kPhilox || id == kAutomatic,
            "random algorithm {} does not run on a CPU without XLA; use Philox", id);
  };
  if (const std::optional<Tensor> known = op.if_known(algorithm)) {
    verify({&*known, 1});
  } else {
    ir::check(algorithm == kPhilox || algorithm == kAutomatic, {algorithm},
              Routine("report_algorithm", verify));
  }
}

Extents sample_shape(const Op& op, int input) {
  require(op[input].rank() == 1, "shape must be a vector, but has shape {}", op[input].shape());
  Extents shape = op.counts(op[input], "the shape");
  element_count(shape);
  return shape;
}

Extent blocks_for(const Extents& shape) { return kernels::kBlocksPerValue * element_count(shape); }

Value draw(const Stream& stream, ir::Distribution distribution, const Type& type) {
  return ir::random(distribution, type, stream.key, stream.counter_low, stream.counter_high);
}

}  // namespace headrace::lower
