#pragma once

#include "kernels/support.h"

namespace headrace::kernels {

/// 16-bit PCM samples, which point into the file's bytes.
struct Wav {
  int64_t channels = 0;
  int64_t frames = 0;
  int32_t sample_rate = 0;
  std::string_view samples;
};

Wav parse_wav(std::string_view bytes);
/// Fills float32 `audio`, [frames, channels]. Missing frames are zero, and missing channels repeat
/// the last.
void read_samples(const Wav& wav, const Tensor& audio);
std::string encode_wav(const Tensor& audio, int64_t sample_rate);

/// Fills float64 `weights`, [frequency bins, channels], with triangular filters that are evenly
/// spaced on the mel scale between two frequencies.
void mel_filters(double sample_rate, double lowest, double highest, const Tensor& weights);

}  // namespace headrace::kernels
