#pragma once

// Samplers that reject, or that depend on earlier draws. Each spends a Philox stream exactly as
// TensorFlow's does, so that the numbers are TensorFlow's.

#include <span>

#include "base/workers.h"
#include "headrace/tensor.h"
#include "kernels/random/philox.h"

namespace headrace::kernels {

/// The blocks that TensorFlow sets aside for each value that an op draws.
inline constexpr uint64_t kBlocksPerValue = 256;

// These three fill a float64 `out` of shape [samples..., parameters...] from float64 parameters.
void sample_gamma(Philox stream, const Tensor& alphas, const Tensor& out, Workers& workers);
/// Values above `highest` are drawn again.
void sample_poisson(Philox stream, const Tensor& rates, double highest, const Tensor& out,
                    Workers& workers);
/// `parameters` are the count, the probability p, the lesser of p and 1 - p, and the count times
/// that, with the last two rounded to the op's dtype.
void sample_binomial(Philox stream, std::span<const Tensor> parameters, const Tensor& out,
                     Workers& workers);

/// Standard normals within two deviations, of float32 or float64.
void sample_truncated_normal(Philox stream, const Tensor& out, Workers& workers);
/// `parameters` are the mean, the deviation and the two bounds of each batch. `out` holds the
/// batches in turn, with `per_batch` values in all but the last.
void sample_bounded_normal(Philox stream, std::span<const Tensor> parameters, int64_t per_batch,
                           const Tensor& out, Workers& workers);

/// A random order of 0, 1, 2, ..., as int64.
void sample_permutation(Philox stream, const Tensor& out, Workers& workers);
/// The class on which each of `uniforms` [rows, samples] falls, given `logits` [rows, classes].
/// Both are float64, and `out` is int64. A logit that is not finite is never chosen.
void choose_classes(const Tensor& logits, const Tensor& uniforms, const Tensor& out,
                    Workers& workers);

/// Classes drawn from [0, range), to stand for all of them in a sampled loss.
struct CandidateSampler {
  int64_t range;
  bool is_log_uniform;
  bool unique;
  bool operator==(const CandidateSampler&) const = default;
};
/// Fills the candidates, and how often a draw is expected to hold each true class and candidate.
void sample_candidates(Philox stream, const CandidateSampler& sampler, const Tensor& true_classes,
                       std::span<Tensor> outputs, Workers& workers);

/// The most dimensions for which there are direction numbers.
int64_t max_sobol_dimensions();
/// Sobol's points from number `skip + 1` on, as a float32 or float64 [points, dimensions].
void sample_sobol(int64_t skip, const Tensor& out, Workers& workers);

}  // namespace headrace::kernels
