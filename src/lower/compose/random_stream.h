#pragma once

// Where the random ops get their Philox streams. All of it is plain IR, so a draw fuses with its
// neighbours, and no seed is ever specialised on.

#include "kernels/random/philox.h"
#include "lower/op.h"

namespace headrace::lower {

/// Three uint64 scalars.
struct Stream {
  Value key;
  Value counter_low;
  Value counter_high;
};

/// Gives an op its stream. One with state moves on by `blocks`, for the next call.
using StreamSource = Stream (*)(const Op& op, const Extent& blocks);

/// From the attributes seed and seed2, and the node's own counter.
Stream seeded_stream(const Op& op, const Extent& blocks);
/// From the two integers of a stateless op's seed.
Stream scrambled_stream(Value seed);
template <int Input>
Stream seed_input_stream(const Op& op, const Extent& /*blocks*/) {
  return scrambled_stream(op[Input]);
}
/// From a key, a counter and an algorithm in inputs 1 to 3.
Stream keyed_stream(const Op& op, const Extent& blocks);
/// From the state variable of a tf.random.Generator in input 0, with its algorithm in input 1.
Stream generator_stream(const Op& op, const Extent& blocks);
/// From the state variable in input 0, which moves on by the uint64 scalar `blocks`.
Stream advance_generator(const Op& op, Value blocks);
/// A different one at each call.
Stream unpredictable_stream(const Op& op, const Extent& blocks);

/// Refuses any algorithm but Philox and "auto".
void require_philox(const Op& op, int input);

/// The shape that an input gives.
Extents sample_shape(const Op& op, int input);
/// What an op that draws `shape` moves its stream by.
Extent blocks_for(const Extents& shape);

Value draw(const Stream& stream, ir::Distribution distribution, const Type& type);

/// Calls `sampler(philox, parameters, outputs, workers, attributes...)`, which captures nothing, to
/// draw from `stream`.
template <class Sampler, class... Attributes>
Values sample(const Stream& stream, std::string name, const Values& parameters,
              std::vector<Type> results, Sampler sampler, Attributes... attributes) {
  using Pointer = decltype(+sampler);
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers,
                      Pointer fill, const Attributes&... given) {
    const auto word = [&](int i) { return *in[i].data<uint64_t>(); };
    fill({word(0), word(1), word(2)}, in.subspan(3), out, workers, given...);
  };
  Values inputs = {stream.key, stream.counter_low, stream.counter_high};
  inputs.insert(inputs.end(), parameters.begin(), parameters.end());
  return ir::call(stream.key.graph(),
                  {Routine(std::move(name), run, +sampler, attributes...), std::move(results)},
                  inputs);
}

}  // namespace headrace::lower
