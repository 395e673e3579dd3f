#pragma once

// Connectionist temporal classification, and the distance by which its output is judged.

#include "kernels/arrays/sparse.h"

namespace headrace::kernels {

/// The float64 scores of one sequence, which lie in a tensor of [time, batch, classes].
struct Frames {
  const double* first;
  int64_t stride;
  int64_t count;
  int64_t classes;

  std::span<const double> operator[](int64_t t) const {
    return {first + t * stride, static_cast<size_t>(classes)};
  }
};
/// The number of frames in each sequence, once checked.
Shape sequence_lengths(const Tensor& scores, const Tensor& lengths);
std::vector<Frames> split_sequences(const Tensor& scores, const Tensor& lengths);

struct Decoded {
  Shape labels;
  double score = 0;
};

/// The best class of each frame. The score is minus the sum of theirs.
Decoded greedy_decode(const Frames& logits, int64_t blank, bool merge_repeated);
/// The best `paths` labellings and their log probabilities. The last class is the blank.
std::vector<Decoded> beam_decode(const Frames& log_probabilities, int64_t width, int64_t paths,
                                 bool merge_repeated, Workers& workers);

/// Minus the log probability of `labels` in the first `count` frames of one sequence of `logits`,
/// which are float32 or float64 in [time, batch, classes]. Their gradient goes to the same frames
/// of `gradient`. The last class is the blank.
double ctc_loss(const Tensor& logits, int64_t sequence, int64_t count, const Shape& labels,
                bool merge_repeated, const Tensor& gradient, Workers& workers);

}  // namespace headrace::kernels
