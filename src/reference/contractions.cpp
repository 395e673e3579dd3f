#include <algorithm>

#include "base/elements.h"
#include "ir/build.h"
#include "reference/arithmetic.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

using ir::Fn;

/// What sums of products of T accumulate in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, float>, double, Wrapping<T>>;

/// sums[j] += factor * row[j].
template <class T>
void accumulate(Wide<T>* sums, T factor, const T* row, int64_t count) {
  for (int64_t j = 0; j < count; ++j) {
    sums[j] += static_cast<Wide<T>>(factor) * static_cast<Wide<T>>(row[j]);
  }
}

template <class T>
void store(const std::vector<Wide<T>>& sums, T* out) {
  for (Wide<T> sum : sums) *out++ = static_cast<T>(sum);
}

/// The position in the input of one tap of one window, counted in pixels, or -1 in the padding.
int64_t tap_position(const Shape& input, const Shape& filter, const Shape& output,
                     const ir::ConvSpec& spec, int64_t window, int64_t tap) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t a = spec.strides.size(); a-- > 0;) {
    const int64_t at = window % output[a + 1] * spec.strides[a] +
                       tap % filter[a] * spec.dilations[a] - spec.low[a].fixed();
    if (at < 0 || at >= input[a + 1]) return -1;
    position += at * stride;
    stride *= input[a + 1];
    window /= output[a + 1];
    tap /= filter[a];
  }
  return position + window * stride;
}

}  // namespace

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, Fn fn) {
  if (x.size() == 0) return x;
  const std::vector<int64_t> rows = to_ints(indices);
  const int64_t run = x.size() / x.dim(0);
  const auto for_each_row = [&](const auto& write) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] >= 0 && rows[i] < x.dim(0)) write(rows[i] * run, i * run);
    }
  };
  if (fn == Fn::None) {
    Tensor result = x.clone();
    for_each_row([&](int64_t to, int64_t from) { copy_elements(result, to, updates, from, run); });
    return result;
  }
  if (x.dtype() == DType::String) {
    HR_ASSERT(fn == Fn::Add);
    Tensor result = x.clone();
    auto* out = result.data<std::string>();
    const auto* in = updates.data<std::string>();
    for_each_row([&](int64_t to, int64_t from) {
      for (int64_t j = 0; j < run; ++j) out[to + j] += in[from + j];
    });
    return result;
  }
  return visit_working(x.dtype(), [&]<class T>(std::type_identity<T>) {
    const Tensor result = convert(x, dtype_of<T>).clone();
    const Tensor wide_updates = convert(updates, dtype_of<T>);
    T* out = result.data<T>();
    const T* in = wide_updates.data<T>();
    for_each_row([&](int64_t to, int64_t from) {
      for (int64_t j = 0; j < run; ++j) out[to + j] = combine(fn, out[to + j], in[from + j]);
    });
    return convert(result, x.dtype());
  });
}

Tensor reduce(Fn fn, const Tensor& x, int axes, const Shape& shape) {
  const int64_t run = element_count(subshape(x.shape(), x.rank() - axes, x.rank()));
  return visit_working(x.dtype(), [&]<class T>(std::type_identity<T>) {
    using Total = std::conditional_t<std::is_same_v<T, double>, long double,
                                     std::conditional_t<std::is_same_v<T, float>, double, T>>;
    const T identity = *convert(ir::identity_of(fn, x.dtype()), dtype_of<T>).template data<T>();
    const Tensor wide = convert(x, dtype_of<T>);
    const Tensor result = Tensor::empty(dtype_of<T>, shape);
    const T* in = wide.data<T>();
    for (T& out : result.values<T>()) {
      Total total = identity;
      for (int64_t i = 0; i < run; ++i) total = combine<Total>(fn, total, *in++);
      out = static_cast<T>(total);
    }
    return convert(result, x.dtype());
  });
}

Tensor dot(const Tensor& a, const Tensor& b, Workers& workers) {
  const int64_t m = a.dim(1);
  const int64_t k = a.dim(2);
  const int64_t n = b.dim(2);
  const Shape shape = {a.dim(0), m, n};
  if (a.size() == 0 || b.size() == 0) return Tensor::zeros(a.dtype(), shape);
  return visit_working(a.dtype(), [&]<class T>(std::type_identity<T>) {
    const Tensor left = convert(a, dtype_of<T>);
    const Tensor right = convert(b, dtype_of<T>);
    const Tensor result = Tensor::empty(dtype_of<T>, shape);
    workers.parallel_for(shape[0] * m, static_cast<double>(k * n), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        workers.poll();
        const T* factors = left.data<T>() + row * k;
        const T* matrix = right.data<T>() + row / m * k * n;
        std::vector<Wide<T>> sums(n);
        for (int64_t i = 0; i < k; ++i) accumulate(sums.data(), factors[i], matrix + i * n, n);
        store(sums, result.data<T>() + row * n);
      }
    });
    return convert(result, a.dtype());
  });
}

Tensor weights_of(const Tensor& words, ir::Nibbles nibbles) {
  using ir::Nibbles;
  const int64_t n = words.dim(2);
  const int64_t depth = words.dim(1) / nibbles.rows_in_group() * nibbles.group;
  const Tensor weights = Tensor::empty(DType::F32, {words.dim(0), depth, n});
  float* out = weights.data<float>();
  for (int64_t row = 0; row < words.dim(0) * depth; ++row) {
    const uint32_t* group =
        words.data<uint32_t>() + row / nibbles.group * nibbles.rows_in_group() * n;
    const uint32_t* levels = group + row % nibbles.group / Nibbles::kInWord * n;
    const uint32_t* steps = group + nibbles.level_words() * n;
    for (int64_t c = 0; c < n; ++c) {
      const auto level = static_cast<float>(levels[c] >> (row % Nibbles::kInWord * 4) & 15);
      *out++ = nibbles.steps == Nibbles::Steps::Exact
                   ? (level + std::bit_cast<float>(steps[c])) * std::bit_cast<float>(steps[n + c])
                   : level * Nibbles::compact_step(steps[c]) + Nibbles::compact_base(steps[c]);
    }
  }
  return weights;
}

Tensor conv(const Tensor& x, const Tensor& filter, const ir::ConvSpec& spec, const Shape& shape,
            Workers& workers) {
  if (x.size() == 0 || filter.size() == 0) return Tensor::zeros(x.dtype(), shape);
  const int64_t channels = x.dim(-1);
  const int64_t outputs = filter.dim(-1);
  const int64_t group_channels = filter.dim(-2);
  const int64_t group_outputs = outputs / spec.groups;
  const int64_t taps = filter.size() / (group_channels * outputs);
  return visit_working(x.dtype(), [&]<class T>(std::type_identity<T>) {
    const Tensor image = convert(x, dtype_of<T>);
    const Tensor weights = convert(filter, dtype_of<T>);
    const Tensor result = Tensor::empty(dtype_of<T>, shape);
    const auto correlate = [&](int64_t begin, int64_t end) {
      for (int64_t window = begin; window < end; ++window) {
        workers.poll();
        std::vector<Wide<T>> sums(outputs);
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t at = tap_position(x.shape(), filter.shape(), shape, spec, window, tap);
          if (at < 0) continue;
          const T* pixel = image.data<T>() + at * channels;
          const T* matrix = weights.data<T>() + tap * group_channels * outputs;
          for (int64_t c = 0; c < channels; ++c) {
            const int64_t first = c / group_channels * group_outputs;
            accumulate(&sums[first], pixel[c], matrix + c % group_channels * outputs + first,
                       group_outputs);
          }
        }
        store(sums, result.data<T>() + window * outputs);
      }
    };
    workers.parallel_for(result.size() / outputs, static_cast<double>(filter.size()), correlate);
    return convert(result, x.dtype());
  });
}

}  // namespace headrace::reference
