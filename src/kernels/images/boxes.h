#pragma once

// Bounding boxes: float32 [y1, x1, y2, x2], where the two corners are any diagonal pair.

#include <functional>

#include "kernels/support.h"

namespace headrace::kernels {

struct Suppression {
  int64_t most = 0;  ///< How many boxes to select.
  float overlap_threshold = 0;
  float score_threshold = 0;
  /// If positive, overlaps lower a box's score by a Gaussian instead of removing the box.
  float soft_sigma = 0;
};

struct Selected {
  int32_t box;
  float score;
};

float intersection_over_union(const float* a, const float* b);

/// Greedy non-maximum suppression. Of equal scores, the first wins.
std::vector<Selected> suppress(std::span<const float> scores, const Suppression& settings,
                               const std::function<float(int64_t, int64_t)>& overlap,
                               Workers& workers);

/// Suppresses within each class, then keeps the best of all classes. `boxes` is [batch, count, 1 or
/// classes, 4] and `scores` [batch, count, classes]. Fills boxes, scores, classes and counts.
void suppress_by_class(const Tensor& boxes, const Tensor& scores, const Suppression& settings,
                       Outputs out, Workers& workers);

/// Outlines `boxes`, [batch, count, 4], on `images` in place, cycling through the rows of `colors`.
void draw_boxes(const Tensor& images, const Tensor& boxes, const Tensor& colors);

}  // namespace headrace::kernels
