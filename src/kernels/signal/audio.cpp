#include "kernels/signal/audio.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/bytes.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

constexpr float kFullScale = 32768;

void read_format(std::string_view chunk, Wav& wav) {
  const auto field = [&](size_t offset, size_t width) {
    return static_cast<int64_t>(read_little_endian(chunk, offset, width));
  };
  require(field(0, 2) == 1, "the WAV file has format {}; only 1 (PCM) can be read", field(0, 2));
  require(field(14, 2) == 16, "the WAV file has {}-bit samples; only 16-bit ones can be read",
          field(14, 2));
  wav.channels = field(2, 2);
  require(wav.channels > 0 && field(12, 2) == 2 * wav.channels,
          "the WAV file has {} channels in frames of {} bytes", wav.channels, field(12, 2));
  wav.sample_rate = static_cast<int32_t>(field(4, 4));
}

double mel_of(double frequency) { return 1127 * std::log1p(frequency / 700); }

}  // namespace

Wav parse_wav(std::string_view bytes) {
  require(bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WAVE",
          "expected a WAV file, got {}", in_quotes(bytes.substr(0, 12)));
  Wav wav;
  for (size_t offset = 12; offset + 8 <= bytes.size();) {
    const std::string_view name = bytes.substr(offset, 4);
    const size_t size = read_little_endian(bytes, offset + 4, 4);
    const std::string_view chunk = bytes.substr(offset + 8, size);
    require(chunk.size() == size, "the WAV file's {} chunk is cut short", in_quotes(name));
    if (name == "fmt ") read_format(chunk, wav);
    if (name == "data") {
      require(wav.channels > 0, "the WAV file has no format chunk before its data");
      wav.samples = chunk;
      wav.frames = std::ssize(chunk) / (2 * wav.channels);
      return wav;
    }
    offset += 8 + size + size % 2;
  }
  fail("the WAV file has no data chunk");
}

void read_samples(const Wav& wav, const Tensor& audio) {
  const int64_t channels = audio.dim(1);
  const int64_t frames = std::min(audio.dim(0), wav.frames);
  auto* next = audio.data<float>();
  for (int64_t frame = 0; frame < frames; ++frame) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t position = frame * wav.channels + std::min(channel, wav.channels - 1);
      const auto sample = static_cast<int16_t>(read_little_endian(wav.samples, 2 * position, 2));
      *next++ = static_cast<float>(sample) / kFullScale;
    }
  }
  std::fill(next, audio.data<float>() + audio.size(), 0.0F);
}

std::string encode_wav(const Tensor& audio, int64_t sample_rate) {
  const int64_t channels = of_rank(audio, 2, "audio").dim(1);
  require(channels > 0 && channels < 32768, "a WAV file cannot have {} channels", channels);
  require(sample_rate > 0, "the sample rate must be positive, but is {}", sample_rate);
  const int64_t size = 2 * audio.size();
  require(size + 44 <= std::numeric_limits<uint32_t>::max(), "the audio is too long for WAV");
  std::string bytes = "RIFF";
  append_little_endian(bytes, size + 36, 4);
  bytes += "WAVEfmt ";
  append_little_endian(bytes, 16, 4);
  append_little_endian(bytes, 1, 2);
  append_little_endian(bytes, channels, 2);
  append_little_endian(bytes, sample_rate, 4);
  append_little_endian(bytes, sample_rate * channels * 2, 4);
  append_little_endian(bytes, channels * 2, 2);
  append_little_endian(bytes, 16, 2);
  bytes += "data";
  append_little_endian(bytes, size, 4);
  const size_t header = bytes.size();
  bytes.resize(header + size);
  with_vectors([samples = audio.values<float>(), to = &bytes[header]](auto /*width*/) HR_INLINE {
    // The float below a half, so that the sum rounds as `std::round` does when it is truncated.
    constexpr float kNearlyHalf = 0x1.fffffep-2F;
    char* __restrict next = to;
    for (const float sample : samples) {
      float level = std::isnan(sample) ? 0 : sample * kFullScale;
      level = level < -kFullScale ? -kFullScale : level;
      level = level > kFullScale - 1 ? kFullScale - 1 : level;
      const auto whole = static_cast<int32_t>(level + std::copysign(kNearlyHalf, level));
      *next++ = static_cast<char>(whole);
      *next++ = static_cast<char>(whole >> 8);
    }
  });
  return bytes;
}

void mel_filters(double sample_rate, double lowest, double highest, const Tensor& weights) {
  const int64_t bins = weights.dim(0);
  const int64_t channels = weights.dim(1);
  require(sample_rate > 0, "the sample rate must be positive, but is {}", sample_rate);
  const double bin_width = sample_rate / 2 / static_cast<double>(bins - 1);
  const double first_bin = std::floor(1.5 + lowest / bin_width);
  const double last_bin = std::floor(highest / bin_width);
  require(last_bin < static_cast<double>(bins),
          "upper_frequency_limit {} is above half of the sample rate {}", highest, sample_rate);
  const double spacing = (mel_of(highest) - mel_of(lowest)) / static_cast<double>(channels + 1);
  auto* next = weights.data<double>();
  for (int64_t bin = 0; bin < bins; ++bin) {
    const auto number = static_cast<double>(bin);
    const bool used = number >= first_bin && number <= last_bin;
    const double place = (mel_of(number * bin_width) - mel_of(lowest)) / spacing;
    for (int64_t peak = 1; peak <= channels; ++peak) {
      *next++ = used ? std::max(0.0, 1 - std::abs(place - static_cast<double>(peak))) : 0;
    }
  }
}

}  // namespace headrace::kernels
