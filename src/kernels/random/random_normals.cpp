// Truncated normal variates.

#include "base/dispatch.h"
#include "base/shape.h"
#include "kernels/interrupts.h"
#include "kernels/random/random.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

constexpr int kMostRejections = 1000;

template <class T>
void truncated_normal(Philox stream, std::span<T> out, Workers& workers) {
  // A group of as many values as a block gives starts afresh, and has their share of words.
  constexpr auto kGroup = static_cast<int64_t>(Batch<T>().size());
  const int64_t size = std::ssize(out);
  workers.parallel_for(ceil_div(size, kGroup), 300, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t group = begin; group < end; ++group) {
      pacer.advance();
      Philox own = stream.after(group * kGroup * kBlocksPerValue / 4);
      Draws<T> normal(own, &Philox::normals<T>);
      for (int64_t i = group * kGroup; i < std::min(size, (group + 1) * kGroup);) {
        const T x = normal();
        if (std::abs(x) < 2) out[i++] = x;
      }
    }
  });
}

/// A stream whose next blocks are drawn by all threads, for a sampler that must take them in order.
template <class T>
class DrawnAhead {
 public:
  /// `values` is how many are expected to be needed.
  DrawnAhead(Philox stream, int64_t values, Workers& workers)
      : stream_(stream),
        run_(round_up(std::min(values / 2 + 1, kLongestRun), kTogether)),
        workers_(&workers) {}

  Batch<T> uniforms() { return next<&Philox::as_uniforms<T>>(uniforms_, 20); }
  Batch<T> normals() { return next<&Philox::as_normals<T>>(normals_, 200); }

 private:
  static constexpr int64_t kLongestRun = 2048;
  static constexpr int64_t kTogether = 32;
  struct Run {
    int64_t first = 0;
    std::vector<Batch<T>> batches;
  };

  template <auto kConvert>
  Batch<T> next(Run& run, double cycles) {
    if (position_ >= run.first + std::ssize(run.batches)) refill<kConvert>(run, cycles);
    return run.batches[position_++ - run.first];
  }

  template <auto kConvert>
  void refill(Run& run, double cycles) {
    run.first = position_;
    run.batches.resize(run_);
    workers_->parallel_for(run_ / kTogether, cycles * kTogether, [&](int64_t begin, int64_t end) {
      Philox own = stream_.after(position_ + begin * kTogether);
      std::array<Batch<uint32_t>, kTogether> words{};
      for (int64_t i = begin; i < end; ++i) {
        with_vectors([&](auto) HR_INLINE { words = own.many_words<kTogether>(); });
        std::ranges::transform(words, &run.batches[i * kTogether],
                               [](const Batch<uint32_t>& block) { return kConvert(block); });
      }
    });
  }

  Philox stream_;
  int64_t run_;
  Workers* workers_;
  int64_t position_ = 0;
  Run uniforms_;
  Run normals_;
};

/// Robert, "Simulation of truncated normal variables", 1995: proposals come from a normal, a
/// uniform or an exponential distribution, whichever is rejected least.
template <class T>
class BoundedNormal {
 public:
  BoundedNormal(DrawnAhead<T>& stream, T mean, T deviation, T low, T high)
      : mean_(mean),
        deviation_(deviation),
        stream_(&stream),
        uniform_(stream, &DrawnAhead<T>::uniforms),
        judge_(stream, &DrawnAhead<T>::uniforms) {
    require(deviation > 0 && low < high && (std::isfinite(low) || std::isfinite(high)),
            "a truncated normal needs stddev > 0, minval < maxval and a finite bound, but got "
            "stddev {}, minval {} and maxval {}",
            deviation, low, high);
    // Mirrored if need be, so that the tail is on the right.
    if (std::isinf(low) || high < mean) {
      std::swap(low, high);
      deviation_ = -deviation;
    }
    low_ = (low - mean) / deviation_;
    high_ = (high - mean) / deviation_;
    const T root = std::sqrt(low_ * low_ + 4);
    rate_ = (low_ + root) / 2;
    constexpr auto kWide = static_cast<T>(1.3);
    is_central_ = (low_ < -kWide && high_ >= 0) || (high_ > kWide && low_ <= 0);
    is_narrow_ = high_ - low_ < 2 * std::exp(T{0.5} + low_ * (low_ - root) / 4) / (low_ + root);
  }

  void fill(std::span<T> out, Workers& workers) {
    Pacer pacer(workers);
    // Each normal is written, and stands unless it is rejected. That needs no branch to be guessed.
    for (size_t i = 0; is_central_ && i < out.size(); pacer.advance()) {
      for (const T z : stream_->normals()) {
        if (i == out.size()) break;
        out[i] = z * deviation_ + mean_;
        i += static_cast<size_t>(z >= low_) & static_cast<size_t>(z <= high_);
      }
    }
    for (size_t i = 0; !is_central_ && i < out.size(); ++i, pacer.advance()) out[i] = off_centre();
  }

 private:
  T off_centre() {
    for (int attempt = 0; attempt < kMostRejections; ++attempt) {
      T z = 0;
      if (propose(z)) return z * deviation_ + mean_;
    }
    fail("cannot draw a normal between {} and {} deviations from its mean", low_, high_);
  }

  bool propose(T& z) {
    if (is_narrow_) {
      z = uniform_() * (high_ - low_) + low_;
      const T peak = low_ < 0 ? 0 : low_ * low_;
      return judge_() <= std::exp((peak - z * z) / 2);
    }
    z = -std::log(uniform_()) / rate_ + low_;
    const T distance = low_ < rate_ ? rate_ - z : low_ - rate_;
    return uniform_() <= std::exp(-distance * distance / 2) && z < high_;
  }

  T mean_;
  T deviation_;
  T low_;  ///< The bounds, in deviations from the mean.
  T high_;
  T rate_;
  bool is_central_;
  bool is_narrow_;
  DrawnAhead<T>* stream_;
  Draws<T, DrawnAhead<T>> uniform_;
  Draws<T, DrawnAhead<T>> judge_;
};

}  // namespace

void sample_truncated_normal(Philox stream, const Tensor& out, Workers& workers) {
  visit_float(out.dtype(), [&]<class T>(std::type_identity<T>) {
    truncated_normal(stream, out.values<T>(), workers);
  });
}

void sample_bounded_normal(Philox stream, std::span<const Tensor> parameters, int64_t per_batch,
                           const Tensor& out, Workers& workers) {
  visit_float(out.dtype(), [&]<class T>(std::type_identity<T>) {
    T* values = out.data<T>();
    DrawnAhead<T> ahead(stream, out.size(), workers);
    Pacer pacer(workers);
    for (int64_t batch = 0, i = 0; i < out.size(); ++batch, i += per_batch) {
      pacer.advance(per_batch);
      const auto parameter = [&](int which) { return parameters[which].data<T>()[batch]; };
      BoundedNormal<T>(ahead, parameter(0), parameter(1), parameter(2), parameter(3))
          .fill({values + i, values + std::min(i + per_batch, out.size())}, workers);
    }
  });
}

}  // namespace headrace::kernels
