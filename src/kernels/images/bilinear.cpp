#include "kernels/images/bilinear.h"

#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

constexpr double kCyclesPerPixel = 8;

typedef float Pixel __attribute__((vector_size(4 * kMostPixelChannels)));
typedef int32_t Levels __attribute__((vector_size(4 * kMostPixelChannels)));

/// The pixel's channels, and after them whatever follows it in its row.
HR_INLINE inline Pixel load(const uint8_t* from) {
  typedef uint8_t Bytes __attribute__((vector_size(kMostPixelChannels)));
  Bytes bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  return __builtin_convertvector(__builtin_convertvector(bytes, Levels), Pixel);
}

HR_INLINE inline Pixel load(const float* from) {
  Pixel pixel;
  std::memcpy(&pixel, from, sizeof(pixel));
  return pixel;
}

/// By differences, as in TensorFlow, which keeps flat regions exactly flat.
template <class T>
HR_INLINE inline T between(T a, T b, float share) {
  return a + (b - a) * share;
}

struct Axis {
  explicit Axis(BilinearTaps taps)
      : size(taps.sources.dim(1)),
        low(taps.sources.data<int32_t>()),
        high(low + size),
        share(taps.weights.data<float>() + size) {}

  int64_t size;
  const int32_t* low;
  const int32_t* high;
  const float* share;
};

template <class T>
void resize(const Tensor& image, Axis rows, Axis columns, const Tensor& result, Workers& workers) {
  const int64_t channels = image.dim(3);
  const int64_t from_length = image.dim(2) * channels;
  const int64_t to_length = columns.size * channels;
  // A vector reaches past its pixel, so the last pixels of a row are done a channel at a time.
  int64_t whole = 0;
  while (whole * channels + kMostPixelChannels <= to_length &&
         columns.high[whole] * channels + kMostPixelChannels <= from_length) {
    ++whole;
  }
  const T* source = image.data<T>();
  auto* target = result.data<float>();
  const auto resize_rows = [&](int64_t begin, int64_t end) {
    with_vectors([=](auto) HR_INLINE {
      for (int64_t y = begin; y < end; ++y) {
        const T* top = source + rows.low[y] * from_length;
        const T* bottom = source + rows.high[y] * from_length;
        const float down = rows.share[y];
        const auto blend = [&](int64_t x, int64_t channel, auto read) HR_INLINE {
          const int64_t left = columns.low[x] * channels + channel;
          const int64_t right = columns.high[x] * channels + channel;
          const auto value =
              between(between(read(top + left), read(top + right), columns.share[x]),
                      between(read(bottom + left), read(bottom + right), columns.share[x]), down);
          std::memcpy(target + y * to_length + x * channels + channel, &value, sizeof(value));
        };
        for (int64_t x = 0; x < whole; ++x) {
          blend(x, 0, [](const T* at) HR_INLINE { return load(at); });
        }
        for (int64_t i = whole * channels; i < to_length; ++i) {
          blend(i / channels, i % channels,
                [](const T* at) HR_INLINE { return static_cast<float>(*at); });
        }
      }
    });
  };
  workers.parallel_for(rows.size, kCyclesPerPixel * static_cast<double>(columns.size), resize_rows);
}

}  // namespace

void resize_bilinear(const Tensor& image, BilinearTaps rows, BilinearTaps columns,
                     const Tensor& result, Workers& workers) {
  const auto typed = image.dtype() == DType::U8 ? resize<uint8_t> : resize<float>;
  typed(image, Axis(rows), Axis(columns), result, workers);
}

}  // namespace headrace::kernels
