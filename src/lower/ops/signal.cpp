// Fourier transforms and audio.

#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/fourier/fft.h"
#include "kernels/signal/audio.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

// The transform of real rows or its inverse, which gives rows of `extent` values of `dtype`.
Value transform_rows(const Op& op, Value x, DType dtype, const Extent& extent) {
  Extents shape = x.extents();
  shape.back() = extent;
  return call_for(op, {x}, {dtype, shape}, [](Inputs in, Outputs out, Workers& workers) {
    kernels::transform_real_rows(in[0], out[0], workers);
  });
}

Value complex_transform(const Op& op, Value x, int begin, int end, bool inverse) {
  require(is_complex(x.dtype()), "expected complex numbers, got {}", x.dtype());
  const auto run = [](Inputs in, Outputs out, Workers& workers, int first, int last,
                      bool backwards) {
    kernels::transform_axes(in[0], out[0], first, last, backwards, workers);
  };
  return begin == end ? x : call_for(op, {x}, x.type(), run, begin, end, inverse);
}

int first_axis(Value x, int rank) {
  require(x.rank() >= rank, "the input must have rank {} or more, but has shape {}", rank,
          x.extents());
  return x.rank() - rank;
}

// A real transform of the last `rank` axes, which are first cut to fft_length.
Value real_transform(const Op& op, int rank, bool inverse) {
  Value x = op[0];
  const int first = first_axis(x, rank);
  const int last = x.rank() - 1;
  of_shape(op[1], {rank}, "fft_length");
  const Extents signal = joined(subshape(x.extents(), 0, first), op.counts(op[1], "fft_length"));
  element_count(signal);
  Extents spectrum = signal;
  if (spectrum.back() > 0) spectrum.back() = spectrum.back() / 2 + 1;
  const Extents& from = inverse ? spectrum : signal;
  const Extents& to = inverse ? signal : spectrum;
  for (int axis = first; axis <= last; ++axis) {
    require(x.extent(axis) >= from[axis] || x.extent(axis) == 0,
            "axis {} of the input must have at least {} elements, but has {}", axis, from[axis],
            x.extent(axis));
  }
  require(size_of(x.dtype()) >= 4 && (inverse ? is_complex(x.dtype()) : is_float(x.dtype())),
          "cannot transform {}", x.dtype());
  const bool is_single = x.dtype() == DType::F32 || x.dtype() == DType::C64;
  const DType dtype =
      inverse ? (is_single ? DType::F32 : DType::F64) : (is_single ? DType::C64 : DType::C128);
  if (x.count().is(0) || element_count(to).is(0)) return ir::zeros(op.graph(), {dtype, to});
  x = slice(x, Extents(x.rank(), 0), from);
  if (inverse) x = complex_transform(op, x, first, last, true);
  x = transform_rows(op, x, dtype, to.back());
  return inverse ? x : complex_transform(op, x, first, last, false);
}

Values decode_wav(const Op& op) {
  const int64_t channels = op.attr_int("desired_channels", -1);
  const int64_t frames = op.attr_int("desired_samples", -1);
  require(channels >= -1 && frames >= -1,
          "desired_channels and desired_samples must be at least -1");
  const Value file = as_scalar(op[0], "contents");
  if (channels != -1 && frames != -1) {
    return call_library(op, {file}, {{DType::F32, {frames, channels}}, {DType::I32, {}}},
                        [](Inputs in, Outputs out, Workers&) {
                          const kernels::Wav wav = kernels::parse_wav(*in[0].data<std::string>());
                          read_samples(wav, out[0]);
                          *out[1].data<int32_t>() = wav.sample_rate;
                        });
  }
  const auto run = [](Inputs in, Workers&, int64_t length, int64_t width) -> Tensors {
    const kernels::Wav wav = kernels::parse_wav(*in[0].data<std::string>());
    const Tensor audio = Tensor::empty(
        DType::F32, {length == -1 ? wav.frames : length, width == -1 ? wav.channels : width});
    read_samples(wav, audio);
    return {audio, Tensor::scalar(wav.sample_rate)};
  };
  FoundType audio(DType::F32, {Found{0}, Found{1, 1}});
  if (frames != -1) audio.shape[0] = frames;
  if (channels != -1) audio.shape[1] = channels;
  return call_dynamic(op, {file}, {audio, Type{DType::I32, {}}}, run, frames, channels);
}

Value encode_wav(const Op& op) {
  return call_for(op, {op[0], op[1]}, {DType::String, {}}, [](Inputs in, Outputs out, Workers&) {
    *out[0].data<std::string>() =
        kernels::encode_wav(in[0], kernels::single_integer(in[1], "sample_rate"));
  });
}

Value cosine(Value x) { return ir::map(Fn::Cos, {x}); }

// In float64, like TensorFlow's: Mfcc takes logarithms, so that the quietest bins count.
Value audio_spectrogram(const Op& op) {
  const Value audio = of_rank(op[0], 2, "the input");
  const int64_t window = op.attr_int("window_size");
  const int64_t stride = op.attr_int("stride");
  require(window > 1 && window < (1 << 30) && stride > 0 && stride < kMaxElements,
          "window_size {} must be above 1, and stride {} above 0", window, stride);
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(window));
  if (audio.extent(0) < window) {
    return ir::zeros(op.graph(), {DType::F32, {audio.extent(1), 0, length / 2 + 1}});
  }
  const Value frames =
      windows(transpose(cast(audio, DType::F64), {1, 0}), 1, {window}, {stride}, {1});
  const Value turns = ir::iota(op.graph(), DType::F64, {window}) / window;
  const Value hann = 0.5 - 0.5 * cosine(2 * std::numbers::pi * turns);
  const Value padded = pad(frames * hann, {0, 0, 0}, {0, 0, length - window}, 0);
  const Value spectrum = transform_rows(op, padded, DType::C128, length / 2 + 1);
  const Value real = ir::map(Fn::Real, {spectrum});
  const Value imaginary = ir::map(Fn::Imag, {spectrum});
  const Value power = cast(real * real + imaginary * imaginary, DType::F32);
  return op.attr_bool("magnitude_squared", false) ? power : sqrt(power);
}

Value mfcc(const Op& op) {
  const Value power = of_rank(op[0], 3, "the spectrogram");
  const int64_t bins = power.dim(2);
  const int64_t channels = op.attr_int("filterbank_channel_count", 40);
  const int64_t count = op.attr_int("dct_coefficient_count", 13);
  const double lowest = op.attr_float("lower_frequency_limit", 20);
  const double highest = op.attr_float("upper_frequency_limit", 4000);
  require(bins > 1, "the spectrogram needs at least 2 frequencies, but has {}", bins);
  require(count > 0 && count <= channels, "cannot take {} coefficients from {} channels", count,
          channels);
  require(lowest >= 0 && highest > lowest, "the frequencies {} to {} are no range", lowest,
          highest);
  const auto make_filters = [](Inputs in, Outputs out, Workers&, double low, double high) {
    const auto rate = static_cast<double>(kernels::single_integer(in[0], "sample_rate"));
    kernels::mel_filters(rate, low, high, out[0]);
  };
  const Value filters =
      call_for(op, {op[1]}, {DType::F64, {bins, channels}}, make_filters, lowest, highest);
  const Value rows = reshape(cast(power, DType::F64), {power.extent(0) * power.extent(1), bins});
  const Value levels = log(maximum(dot(sqrt(rows), filters), 1e-12));
  const auto position = [&](int axis) {
    return ir::iota(op.graph(), DType::F64, {channels, count}, axis);
  };
  const auto size = static_cast<double>(channels);
  const Value basis =
      std::sqrt(2 / size) * cosine(position(1) * (std::numbers::pi / size) * (position(0) + 0.5));
  return reshape(cast(dot(levels, basis), DType::F32), {power.extent(0), power.extent(1), count});
}

}  // namespace

void add_signal(OpTable& table) {
  for (int rank = 1; rank <= 3; ++rank) {
    const std::string suffix = rank == 1 ? "FFT" : fmt::format("FFT{}D", rank);
    for (bool inverse : {false, true}) {
      const char* prefix = inverse ? "I" : "";
      const auto rule = [=](const Op& op) {
        return complex_transform(op, op[0], first_axis(op[0], rank), op[0].rank(), inverse);
      };
      table.add(prefix + suffix, rule);
      table.add(fmt::format("Batch{}{}", prefix, suffix), rule);
      table.add(fmt::format("{}R{}", prefix, suffix),
                [=](const Op& op) { return real_transform(op, rank, inverse); });
    }
  }
  table.add("DecodeWav", decode_wav).outputs({{"audio"}, {"sample_rate"}});
  table.add("EncodeWav", encode_wav);
  table.add("AudioSpectrogram", audio_spectrogram);
  table.add("Mfcc", mfcc);
}

}  // namespace headrace::lower
