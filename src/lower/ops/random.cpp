// Uniform, normal and integer draws, shuffles, and the state of the generators.

#include "kernels/random/random.h"

#include "lower/compose/random_stream.h"

namespace headrace::lower {
namespace {

using ir::Distribution;

/// Draws a tensor of `shape`, with the op's attributes and last inputs as parameters.
using Drawer = Value (*)(const Op& op, const Stream& stream, const Extents& shape);

DType float_dtype(const Op& op) {
  const DType dtype = op.attr_dtype("dtype", DType::F32);
  require(is_float(dtype), "dtype must be a float, but is {}", dtype);
  return dtype;
}

/// float16 and bfloat16 normals are rounded from float32 ones.
DType drawn_as(DType dtype) { return dtype == DType::F64 ? dtype : DType::F32; }

Value uniform(const Op& op, const Stream& stream, const Extents& shape) {
  return draw(stream, Distribution::Uniform, {float_dtype(op), shape});
}

Value normal(const Op& op, const Stream& stream, const Extents& shape) {
  const DType dtype = float_dtype(op);
  return ir::cast(draw(stream, Distribution::Normal, {drawn_as(dtype), shape}), dtype);
}

Value truncated_normal(const Op& op, const Stream& stream, const Extents& shape) {
  const DType dtype = float_dtype(op);
  const auto sampler = [](kernels::Philox philox, std::span<const Tensor>, std::span<Tensor> out,
                          Workers& workers) {
    kernels::sample_truncated_normal(philox, out[0], workers);
  };
  return ir::cast(sample(stream, "truncated_normal", {}, {{drawn_as(dtype), shape}}, sampler)[0],
                  dtype);
}

/// Unsigned words as wide as `dtype`.
Value words(const Stream& stream, DType dtype, const Extents& shape) {
  require(is_integer(dtype) && size_of(dtype) >= 4, "cannot draw integers of dtype {}", dtype);
  return draw(stream, Distribution::Bits, {size_of(dtype) == 4 ? DType::U32 : DType::U64, shape});
}

template <DType Default>
Value full_integers(const Op& op, const Stream& stream, const Extents& shape) {
  const DType dtype = op.attr_dtype("dtype", Default);
  return ir::cast(words(stream, dtype, shape), dtype);
}

Value bounded_integers(const Op& op, const Stream& stream, const Extents& shape) {
  const Value low = op[op.num_inputs() - 2];
  const Value high = op[op.num_inputs() - 1];
  require(low.rank() == 0 && high.rank() == 0,
          "minval and maxval must be scalars, but have shapes {} and {}", low.extents(),
          high.extents());
  const Value bits = words(stream, low.dtype(), shape);
  const auto report = [](std::span<const Tensor> bounds) {
    fail("need minval < maxval, but got {} and {}", to_ints(bounds[0])[0], to_ints(bounds[1])[0]);
  };
  // The bounds of an empty draw are not checked.
  if (!bits.count().is(0)) {
    Value ok = low < high;
    if (shape.may_be_empty()) ok = ok || ir::integer(op.graph(), DType::I64, bits.count()) == 0;
    ir::check(ok, {low, high}, Routine("report_bounds", report));
  }
  return low + ir::cast(ir::rem(bits, ir::cast(high - low, bits.dtype())), low.dtype());
}

auto drawing(Drawer drawer, StreamSource source, int shape_input = 0) {
  return [=](const Op& op) {
    const Extents shape = sample_shape(op, shape_input);
    return drawer(op, source(op, blocks_for(shape)), shape);
  };
}

/// The oldest generator op, which has no algorithm among its inputs.
Stream philox_generator_stream(const Op& op, const Extent& blocks) {
  return advance_generator(op, ir::integer(op.graph(), DType::U64, blocks));
}

auto shuffling(StreamSource source) {
  return [=](const Op& op) {
    const Value x = op[0];
    const Extent rows = x.count() > 1 ? x.extent(0) : 1;
    const Stream stream = source(op, ceil_div(rows - 1, 4));
    if (rows <= 1) return x;
    const auto sampler = [](kernels::Philox philox, std::span<const Tensor>, std::span<Tensor> out,
                            Workers& workers) {
      kernels::sample_permutation(philox, out[0], workers);
    };
    return ir::gather(x, sample(stream, "permutation", {}, {{DType::I64, {rows}}}, sampler)[0], 0);
  };
}

Value philox_id(const Op& op) { return ir::integer(op.graph(), DType::I32, 1); }

Values key_and_counter(const Op& op) {
  const Stream stream = scrambled_stream(op[0]);
  return {ir::reshape(stream.key, {1}), ir::stack({stream.counter_low, stream.counter_high}, 0)};
}

/// Moves a generator on by as much as drawing `delta` values would, and gives its earlier state.
Value skip(const Op& op) {
  require_philox(op, 1);
  const Value delta = op[2];
  require(delta.rank() == 0 && is_integer(delta.dtype()),
          "delta must be an integer scalar, but is {} of shape {}", delta.dtype(), delta.shape());
  const Stream stream =
      advance_generator(op, ir::cast(delta, DType::U64) * kernels::kBlocksPerValue);
  return ir::cast(ir::stack({stream.counter_low, stream.counter_high, stream.key}, 0), DType::I64);
}

}  // namespace

void add_random(OpTable& table) {
  table.add("RandomUniform", drawing(uniform, seeded_stream)).stateful();
  table.add("RandomUniformInt", drawing(bounded_integers, seeded_stream)).stateful();
  table.add("RandomStandardNormal", drawing(normal, seeded_stream)).stateful();
  table.add("TruncatedNormal", drawing(truncated_normal, seeded_stream)).stateful();
  table.add("RandomShuffle", shuffling(seeded_stream)).stateful();
  table.add("NonDeterministicInts", drawing(full_integers<DType::I64>, unpredictable_stream))
      .stateful();

  struct Names {
    Drawer drawer;
    std::string stateless;
    std::string generator;
  };
  for (const Names& names :
       {Names{uniform, "StatelessRandomUniform", "StatefulUniform"},
        Names{bounded_integers, "StatelessRandomUniformInt", "StatefulUniformInt"},
        Names{full_integers<DType::U64>, "StatelessRandomUniformFullInt", "StatefulUniformFullInt"},
        Names{normal, "StatelessRandomNormal", "StatefulStandardNormalV2"},
        Names{truncated_normal, "StatelessTruncatedNormal", "StatefulTruncatedNormal"}}) {
    table.add(names.stateless, drawing(names.drawer, seed_input_stream<1>));
    table.add(names.stateless + "V2", drawing(names.drawer, keyed_stream));
    table.add(names.generator, drawing(names.drawer, generator_stream, 2)).writes({0});
  }
  table.add("StatelessShuffle", shuffling(keyed_stream));
  table.add("StatefulStandardNormal", drawing(normal, philox_generator_stream, 1)).writes({0});

  table.add("StatelessRandomGetAlg", philox_id);
  table.add("StatelessRandomGetKeyCounter", key_and_counter).outputs({{"key"}, {"counter"}});
  table
      .add("StatelessRandomGetKeyCounterAlg",
           [](const Op& op) {
             Values results = key_and_counter(op);
             results.push_back(philox_id(op));
             return results;
           })
      .outputs({{"key"}, {"counter"}, {"alg"}});
  table.add("RngReadAndSkip", skip).writes({0});
  table.add("RngSkip", [](const Op& op) { skip(op); }).writes({0});
}

}  // namespace headrace::lower
