// Distributions with parameters, candidate samplers and Sobol's sequence.

#include <limits>
#include <unordered_map>

#include "kernels/random/random.h"
#include "lower/compose/random_stream.h"

namespace headrace::lower {
namespace {

using kernels::Philox;
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value to_float64(Value x) {
  require(is_float(x.dtype()) || is_integer(x.dtype()), "expected real numbers, got {}", x.dtype());
  return ir::cast(x, DType::F64);
}

/// How many values `shape` holds for each element of `parameters`, with which it must end.
int64_t samples_each(const Shape& shape, const Shape& parameters) {
  require(shape.size() >= parameters.size() &&
              std::equal(parameters.rbegin(), parameters.rend(), shape.rbegin()),
          "shape {} must end with the shape of the parameters, {}", shape, parameters);
  return element_count(std::span(shape).first(shape.size() - parameters.size()));
}

/// The shape input of a stateful op leaves out the parameter's shape, and that of a stateless one
/// ends with it.
Shape result_shape(const Op& op, StreamSource source, Value parameter) {
  Shape shape = sample_shape(op, 0).fixed();
  if (source == seeded_stream) return joined(shape, parameter.shape());
  samples_each(shape, parameter.shape());
  return shape;
}

auto gamma(StreamSource source) {
  return [=](const Op& op) {
    const Value alpha = op[op.num_inputs() - 1];
    require(is_float(alpha.dtype()), "alpha must be a float, but is {}", alpha.dtype());
    const Shape shape = result_shape(op, source, alpha);
    const auto sampler = [](Philox philox, Inputs in, Outputs out, Workers& workers) {
      kernels::sample_gamma(philox, in[0], out[0], workers);
    };
    return ir::cast(sample(source(op, blocks_for(shape)), "gamma", {to_float64(alpha)},
                           {{DType::F64, shape}}, sampler)[0],
                    alpha.dtype());
  };
}

double highest_count(DType dtype) {
  switch (dtype) {
    case DType::F16: return 65504;
    case DType::BF16:
    case DType::F32: return std::numeric_limits<float>::max();
    case DType::F64: return std::numeric_limits<double>::max();
    case DType::I32: return std::numeric_limits<int32_t>::max();
    case DType::I64: return 0x1p63;
    default: fail("cannot draw counts of dtype {}", dtype);
  }
}

auto poisson(StreamSource source) {
  return [=](const Op& op) {
    const Value rate = op[op.num_inputs() - 1];
    const Shape shape = result_shape(op, source, rate);
    const DType dtype = op.attr_dtype("dtype", DType::I64);
    const auto sampler = [](Philox philox, Inputs in, Outputs out, Workers& workers,
                            double highest) {
      kernels::sample_poisson(philox, in[0], highest, out[0], workers);
    };
    const Value counts = sample(source(op, blocks_for(shape)), "poisson", {to_float64(rate)},
                                {{DType::F64, shape}}, sampler, highest_count(dtype))[0];
    // TensorFlow's integers stand for infinity by 0.
    return ir::cast(is_float(dtype) ? counts : ir::select(counts < kInfinity, counts, 0), dtype);
  };
}

auto binomial(StreamSource source, int shape_input) {
  return [=](const Op& op) {
    const Value counts = op[op.num_inputs() - 2];
    const Value probabilities = op[op.num_inputs() - 1];
    const Shape shape = sample_shape(op, shape_input).fixed();
    const Shape batch = broadcast_shapes(counts.shape(), probabilities.shape());
    const uint64_t samples = samples_each(shape, batch);
    const Stream stream = source(op, 50 * (samples + 3) * blocks_for(batch));

    const Value lesser = ir::minimum(probabilities, 1 - probabilities);
    Values parameters;
    for (Value x : {counts, probabilities, lesser, counts * lesser}) {
      parameters.push_back(ir::broadcast_to(to_float64(x), batch));
    }
    const auto sampler = [](Philox philox, Inputs in, Outputs out, Workers& workers) {
      kernels::sample_binomial(philox, in, out[0], workers);
    };
    return ir::cast(sample(stream, "binomial", parameters, {{DType::F64, shape}}, sampler)[0],
                    op.attr_dtype("dtype", DType::I64));
  };
}

/// `count` values, from batches of `per_batch` that each have an element of the four `parameters`.
Value bounded_normals(const Stream& stream, const Values& parameters, const Shape& batch,
                      int64_t per_batch, int64_t count) {
  const DType dtype = parameters[0].dtype();
  const DType working = dtype == DType::F64 ? dtype : DType::F32;
  Values inputs;
  for (Value x : parameters) {
    require(is_float(dtype) && x.dtype() == dtype,
            "the parameters must have one float dtype, but have {} and {}", dtype, x.dtype());
    inputs.push_back(ir::broadcast_to(ir::cast(x, working), batch));
  }
  const auto sampler = [](Philox philox, Inputs in, Outputs out, Workers& workers, int64_t each) {
    kernels::sample_bounded_normal(philox, in, each, out[0], workers);
  };
  return ir::cast(
      sample(stream, "bounded_normal", inputs, {{working, {count}}}, sampler, per_batch)[0], dtype);
}

Value parameterized_truncated_normal(const Op& op) {
  const Shape shape = sample_shape(op, 0).fixed();
  require(!shape.empty(), "shape must have a batch axis");
  const Values parameters = {op[1], op[2], op[3], op[4]};
  for (Value x : parameters) {
    require(x.rank() <= 1 && (x.size() == 1 || x.size() == shape[0]),
            "a parameter must be a scalar or have 1 or {} elements, but has shape {}", shape[0],
            x.shape());
  }
  const int64_t count = element_count(shape);
  int64_t batches = shape[0];
  int64_t per_batch = element_count(std::span(shape).subspan(1));
  if (op[1].size() == 1 && op[2].size() == 1 && op[3].rank() == 0 && op[4].rank() == 0) {
    // TensorFlow regroups the values when they share their parameters.
    per_batch = 100;
    batches = ceil_div(count, per_batch);
  }
  const Stream stream = seeded_stream(op, uint64_t{500} * batches * (per_batch + 3));
  return ir::reshape(bounded_normals(stream, parameters, {batches}, per_batch, count), shape);
}

Value stateless_parameterized_truncated_normal(const Op& op) {
  const Shape shape = sample_shape(op, 0).fixed();
  const Values parameters = {op[2], op[3], op[4], op[5]};
  Shape batch;
  for (Value x : parameters) batch = broadcast_shapes(batch, x.shape());
  const int64_t samples = samples_each(shape, batch);
  const Value values =
      bounded_normals(scrambled_stream(op[1]), parameters, batch, samples, element_count(shape));
  return ir::reshape(ir::transpose(ir::reshape(values, {element_count(batch), samples}), {1, 0}),
                     shape);
}

/// As kernels::choose_classes, in arithmetic that fuses into a simulation's loop.
Value choose_among_few(Value logits, Value uniforms) {
  Values scores;
  for (int64_t i = 0; i < logits.dim(1); ++i) {
    const Value score = ir::slice_axis(logits, 1, i, 1);
    scores.push_back(ir::select(ir::abs(score) < kInfinity, score, -kInfinity));
  }
  Value highest = ir::full_like(scores[0], std::numeric_limits<double>::lowest());
  for (Value score : scores) highest = ir::maximum(highest, score);
  Values totals;
  for (Value score : scores) {
    const Value weight = ir::exp(score - highest);
    totals.push_back(totals.empty() ? weight : totals.back() + weight);
  }
  const Value target = uniforms * totals.back();
  Value passed = ir::zeros(logits.graph(), {DType::I64, uniforms.extents()});
  for (Value total : totals) passed = passed + ir::cast(total <= target, DType::I64);
  return passed;
}

auto multinomial(StreamSource source) {
  return [=](const Op& op) {
    constexpr int64_t kFewClasses = 8;
    const Value logits = to_float64(op[0]);
    require(logits.rank() == 2 && logits.extent(1) > 0,
            "logits must be a matrix with at least one class, but have shape {}", logits.extents());
    require(op[1].rank() == 0, "num_samples must be a scalar, but has shape {}", op[1].shape());
    const Extents shape = {logits.extent(0), op.extent(1)};
    require(shape[1] >= 0 && shape[1] <= kMaxElements, "num_samples is {}", shape[1]);
    const Stream stream = source(op, 2 * blocks_for({shape[0], round_up(shape[1], 4)}));
    const Value uniforms = draw(stream, ir::Distribution::Uniform, {DType::F64, shape});
    const auto choose = [](Inputs in, Outputs out, Workers& workers) {
      kernels::choose_classes(in[0], in[1], out[0], workers);
    };
    const Value classes =
        logits.extent(1) <= kFewClasses
            ? choose_among_few(logits, uniforms)
            : ir::call(op.graph(), {{"multinomial", choose}, {{DType::I64, shape}}},
                       {logits, uniforms})[0];
    return ir::cast(classes, op.attr_dtype("output_dtype", DType::I64));
  };
}

Value true_classes(const Op& op) {
  const Value classes = op[0];
  require(classes.dtype() == DType::I64 && classes.rank() == 2 &&
              classes.dim(1) == op.attr_int("num_true"),
          "true_classes must be an int64 matrix of {} columns, but is {} of shape {}",
          op.attr_int("num_true"), classes.dtype(), classes.extents());
  return classes;
}

auto candidates(bool is_log_uniform) {
  return [=](const Op& op) {
    constexpr uint64_t kBlocksPerCandidate = 512;
    const Value classes = true_classes(op);
    const int64_t count = op.attr_int("num_sampled");
    const kernels::CandidateSampler how{op.attr_int("range_max"), is_log_uniform,
                                        op.attr_bool("unique")};
    require(count >= 1 && how.range >= (how.unique ? count : 1),
            "cannot draw {} candidates from {} classes", count, how.range);
    const auto sampler = [](Philox philox, Inputs in, Outputs out, Workers& workers,
                            const kernels::CandidateSampler& kind) {
      kernels::sample_candidates(philox, kind, in[0], out, workers);
    };
    return sample(seeded_stream(op, kBlocksPerCandidate * count), "candidates", {classes},
                  {{DType::I64, {count}}, {DType::F32, classes.extents()}, {DType::F32, {count}}},
                  sampler, how);
  };
}

Values all_candidates(const Op& op) {
  const Value classes = true_classes(op);
  check_indices(classes, op.attr_int("num_sampled"), "true_classes");
  const Value all = ir::iota(op.graph(), DType::I64, {op.attr_int("num_sampled")});
  const Value one = ir::scalar(op.graph(), DType::F32, 1);
  return {all, ir::broadcast_to(one, classes.extents()), ir::broadcast_to(one, all.shape())};
}

/// The rows and the candidates at which a true class was drawn, with logits that rule them out.
Values accidental_hits(const Op& op) {
  require(op[1].rank() == 1, "sampled_candidates must be a vector, but has shape {}",
          op[1].extents());
  const auto find = [](Inputs in, Workers&) {
    std::unordered_map<int64_t, int64_t> position_of;
    int64_t position = 0;
    for (int64_t candidate : in[1].values<int64_t>()) position_of[candidate] = position++;
    std::vector<int32_t> rows;
    std::vector<int64_t> positions;
    const std::span<const int64_t> classes = in[0].values<int64_t>();
    for (int64_t i = 0; i < std::ssize(classes); ++i) {
      const auto found = position_of.find(classes[i]);
      if (found == position_of.end()) continue;
      rows.push_back(static_cast<int32_t>(i / in[0].dim(1)));
      positions.push_back(found->second);
    }
    const std::vector<float> logits(rows.size(), std::numeric_limits<float>::lowest());
    return std::vector{Tensor::of(rows), Tensor::of(positions), Tensor::of(logits)};
  };
  const Found hits;
  return op.dynamic({true_classes(op), op[1]},
                    {{DType::I32, {hits}}, {DType::I64, {hits}}, {DType::F32, {hits}}},
                    Routine("accidental_hits", find));
}

Value sobol(const Op& op) {
  const Shape shape = {op.integer(1), op.integer(0)};
  require(shape[0] >= 1 && shape[1] >= 1, "num_results and dim must be positive, but are {} and {}",
          shape[0], shape[1]);
  if (shape[1] > kernels::max_sobol_dimensions()) {
    fail(ErrorCode::Unimplemented, "Sobol points have at most {} dimensions in headrace, not {}",
         kernels::max_sobol_dimensions(), shape[1]);
  }
  require(op[2].rank() == 0, "skip must be a scalar, but has shape {}", op[2].shape());
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    kernels::sample_sobol(to_ints(in[0])[0], out[0], workers);
  };
  return ir::call(op.graph(), {{"sobol", run}, {{op.attr_dtype("dtype", DType::F32), shape}}},
                  {op[2]})[0];
}

}  // namespace

void add_random_distributions(OpTable& table) {
  table.add("RandomGamma", gamma(seeded_stream)).stateful();
  table.add("StatelessRandomGammaV2", gamma(seed_input_stream<1>));
  table.add("StatelessRandomGammaV3", gamma(keyed_stream));
  table.add("RandomPoisson", poisson(seeded_stream)).stateful();
  table.add("RandomPoissonV2", poisson(seeded_stream)).stateful();
  table.add("StatelessRandomPoisson", poisson(seed_input_stream<1>));
  table.add("StatefulRandomBinomial", binomial(generator_stream, 2)).writes({0});
  table.add("StatelessRandomBinomial", binomial(seed_input_stream<1>, 0));
  table.add("ParameterizedTruncatedNormal", parameterized_truncated_normal).stateful();
  table.add("StatelessParameterizedTruncatedNormal", stateless_parameterized_truncated_normal);
  table.add("Multinomial", multinomial(seeded_stream)).stateful();
  table.add("StatelessMultinomial", multinomial(seed_input_stream<2>));
  table.add("SobolSample", sobol);

  const std::vector<OutputDef> sampled = {
      {"sampled_candidates"}, {"true_expected_count"}, {"sampled_expected_count"}};
  table.add("UniformCandidateSampler", candidates(false)).outputs(sampled).stateful();
  table.add("LogUniformCandidateSampler", candidates(true)).outputs(sampled).stateful();
  table.add("AllCandidateSampler", all_candidates).outputs(sampled);
  table.add("ComputeAccidentalHits", accidental_hits).outputs({{"indices"}, {"ids"}, {"weights"}});
}

}  // namespace headrace::lower
