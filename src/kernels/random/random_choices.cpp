// Permutations, classes and candidates.

#include <limits>
#include <unordered_set>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
#include "kernels/interrupts.h"
#include "kernels/random/random.h"
#include "kernels/results.h"

namespace headrace::kernels {
namespace {

/// Without bias: the lowest words, which would favour small results, are drawn again.
uint64_t below(Draws<uint64_t>& word, uint64_t limit) {
  const uint64_t surplus = (0 - limit) % limit;
  uint64_t value = word();
  while (value < surplus) value = word();
  return value % limit;
}

float probability(const CandidateSampler& sampler, double log_range, int64_t value) {
  const auto range = static_cast<double>(sampler.range);
  const auto x = static_cast<double>(value);
  return static_cast<float>(sampler.is_log_uniform ? std::log((x + 2) / (x + 1)) / log_range
                                                   : 1 / range);
}

}  // namespace

void sample_permutation(Philox stream, const Tensor& out, Workers& workers) {
  const std::span<int64_t> order = out.values<int64_t>();
  const int64_t size = std::ssize(order);
  // Element i changes places with the one that lies steps[i] further on. Only the exchanges
  // themselves must be made in order.
  constexpr auto kWords = static_cast<int64_t>(Batch<uint32_t>().size());
  const Tensor step_vector = empty_result(DType::U32, {size});
  auto* steps = step_vector.data<uint32_t>();
  workers.parallel_for(ceil_div(size, kWords), 80, [&](int64_t begin, int64_t end) {
    Philox own = stream.after(begin);
    for (int64_t block = begin; block < end; ++block) {
      const Batch<uint32_t> words = own.words();
      for (int64_t i = block * kWords; i < std::min(size, (block + 1) * kWords); ++i) {
        const uint32_t word = words[i % kWords];
        steps[i] = size - i > UINT32_MAX ? word : word % static_cast<uint32_t>(size - i);
        order[i] = i;
      }
    }
  });
  constexpr int64_t kAhead = 32;
  Pacer pacer(workers);
  for (int64_t i = 0; i < size; ++i) {
    pacer.advance();
    if (i + kAhead < size) __builtin_prefetch(&order[i + kAhead + steps[i + kAhead]]);
    std::swap(order[i], order[i + steps[i]]);
  }
}

void choose_classes(const Tensor& logits, const Tensor& uniforms, const Tensor& out,
                    Workers& workers) {
  const int64_t classes = logits.dim(1);
  const int64_t samples = out.dim(1);
  const auto cycles = static_cast<double>(30 * classes + 60 * samples);
  workers.parallel_for(out.dim(0), cycles, [&](int64_t begin, int64_t end) {
    std::vector<double> totals(classes);
    Pacer pacer(workers);
    for (int64_t row = begin; row < end; ++row) {
      pacer.advance(classes);
      const std::span<const double> scores =
          logits.values<double>().subspan(row * classes, classes);
      double highest = std::numeric_limits<double>::lowest();
      for (double score : scores)
        highest = std::isfinite(score) ? std::max(highest, score) : highest;
      double total = 0;
      for (int64_t i = 0; i < classes; ++i) {
        if (std::isfinite(scores[i])) total += std::exp(scores[i] - highest);
        totals[i] = total;
      }
      const double* uniform = uniforms.data<double>() + row * samples;
      int64_t* chosen = out.data<int64_t>() + row * samples;
      for (int64_t i = 0; i < samples; ++i) {
        pacer.advance();
        chosen[i] =
            std::upper_bound(totals.begin(), totals.end(), uniform[i] * total) - totals.begin();
      }
    }
  });
}

void sample_candidates(Philox stream, const CandidateSampler& sampler, const Tensor& true_classes,
                       std::span<Tensor> outputs, Workers& workers) {
  Draws<uint64_t> word(stream, &Philox::long_words);
  Draws<double> uniform(stream, &Philox::uniforms<double>);
  const double log_range = std::log1p(static_cast<double>(sampler.range));
  const auto range = static_cast<uint64_t>(sampler.range);
  const auto draw = [&] {
    if (!sampler.is_log_uniform) return below(word, range);
    return (static_cast<uint64_t>(std::exp(uniform() * log_range)) - 1) % range;
  };
  std::unordered_set<int64_t> seen;
  int64_t tries = 0;
  for (int64_t& candidate : outputs[0].values<int64_t>()) {
    do {
      if (++tries % (1 << 16) == 0) workers.poll();
      candidate = static_cast<int64_t>(draw());
    } while (sampler.unique && !seen.insert(candidate).second);
  }

  const auto fill_expected = [&](const Tensor& classes, const Tensor& counts) {
    const auto n = static_cast<float>(tries);
    const bool has_no_rejections = tries == outputs[0].size();
    workers.parallel_for(classes.size(), 60, [&](int64_t begin, int64_t end) {
      float* count = counts.data<float>() + begin;
      for (int64_t value : classes.values<int64_t>().subspan(begin, end - begin)) {
        require(value >= 0 && value < sampler.range, "class {} is not in [0, {})", value,
                sampler.range);
        const float p = probability(sampler, log_range, value);
        *count++ = has_no_rejections ? p * n : -std::expm1(n * std::log1p(-p));
      }
    });
  };
  fill_expected(true_classes, outputs[1]);
  fill_expected(outputs[0], outputs[2]);
}

}  // namespace headrace::kernels
