#include "kernels/images/boxes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <tuple>

#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

struct Candidate {
  float score;
  int32_t box;
  size_t compared;  // With how many of the selected boxes.

  bool operator<(const Candidate& other) const {
    return score == other.score ? box > other.box : score < other.score;
  }
};

// The length that two boxes share along an axis.
float shared_length(const float* a, const float* b, int axis) {
  const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
  const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
  return std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
}

float area_of(const float* box) { return std::abs((box[2] - box[0]) * (box[3] - box[1])); }

}  // namespace

float intersection_over_union(const float* a, const float* b) {
  if (area_of(a) <= 0 || area_of(b) <= 0) return 0;
  const float shared = shared_length(a, b, 0) * shared_length(a, b, 1);
  return shared / (area_of(a) + area_of(b) - shared);
}

std::vector<Selected> suppress(std::span<const float> scores, const Suppression& settings,
                               const std::function<float(int64_t, int64_t)>& overlap,
                               Workers& workers) {
  require(scores.size() <= std::numeric_limits<int32_t>::max(), "there are too many boxes");
  std::vector<Candidate> candidates;
  Pacer pacer(workers);
  for (int32_t box = 0; box < std::ssize(scores); ++box) {
    pacer.advance();
    if (scores[box] > settings.score_threshold) candidates.push_back({scores[box], box, 0});
  }
  std::priority_queue queue(std::less<>(), std::move(candidates));
  const bool soft = settings.soft_sigma > 0;
  std::vector<Selected> selected;
  while (std::ssize(selected) < settings.most && !queue.empty()) {
    workers.poll();
    Candidate next = queue.top();
    queue.pop();
    const float before = next.score;
    bool alive = true;
    // Boxes that overlap tend to score alike, so the latest are the likeliest to suppress.
    for (size_t i = selected.size(); alive && i-- > next.compared;) {
      const float shared = overlap(next.box, selected[i].box);
      if (soft) next.score *= std::exp(-0.5F / settings.soft_sigma * shared * shared);
      alive = soft ? next.score > settings.score_threshold : shared <= settings.overlap_threshold;
    }
    if (!alive) continue;
    next.compared = selected.size();
    if (next.score == before) {
      selected.push_back({next.box, next.score});
    } else {
      queue.push(next);
    }
  }
  return selected;
}

void suppress_by_class(const Tensor& boxes, const Tensor& scores, const Suppression& settings,
                       Outputs out, Workers& workers) {
  const int64_t count = scores.dim(1);
  const int64_t classes = scores.dim(2);
  const int64_t variants = boxes.dim(2);
  const auto box_at = [&, data = boxes.data<float>()](int64_t image, int64_t box, int64_t label) {
    return data + ((image * count + box) * variants + (variants == 1 ? 0 : label)) * 4;
  };
  std::vector<std::vector<Selected>> selections(count == 0 ? 0 : scores.dim(0) * classes);
  const auto select = [&](int64_t begin, int64_t end) {
    std::vector<float> own(count);
    for (int64_t task = begin; task < end; ++task) {
      workers.poll();
      const int64_t image = task / classes;
      const int64_t label = task % classes;
      const float* first = scores.data<float>() + image * count * classes + label;
      for (int64_t box = 0; box < count; ++box) own[box] = first[box * classes];
      const auto overlap = [&](int64_t a, int64_t b) {
        return intersection_over_union(box_at(image, a, label), box_at(image, b, label));
      };
      selections[task] = suppress(own, settings, overlap, workers);
    }
  };
  workers.parallel_for(std::ssize(selections), 50 * static_cast<double>(count), select);

  for (const Tensor& output : out) fill(output, scalar_of(output.dtype(), 0));
  const int64_t room = out[1].dim(1);
  for (int64_t image = 0; image < scores.dim(0) && count > 0; ++image) {
    std::vector<std::pair<Selected, int64_t>> found;
    for (int64_t label = 0; label < classes; ++label) {
      for (Selected one : selections[image * classes + label]) found.emplace_back(one, label);
    }
    std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
      return std::tie(b.first.score, a.second, a.first.box) <
             std::tie(a.first.score, b.second, b.first.box);
    });
    const int64_t kept = std::min<int64_t>(room, std::ssize(found));
    for (int64_t i = 0; i < kept; ++i) {
      const auto& [one, label] = found[i];
      std::copy_n(box_at(image, one.box, label), 4, out[0].data<float>() + (image * room + i) * 4);
      out[1].data<float>()[image * room + i] = one.score;
      out[2].data<float>()[image * room + i] = static_cast<float>(label);
    }
    out[3].data<int32_t>()[image] = static_cast<int32_t>(kept);
  }
}

void draw_boxes(const Tensor& images, const Tensor& boxes, const Tensor& colors) {
  if (images.size() == 0) return;
  const int64_t height = images.dim(1);
  const int64_t width = images.dim(2);
  const int64_t depth = images.dim(3);
  for (int64_t number = 0; number < boxes.size() / 4; ++number) {
    const auto edge = [&](int k, int64_t extent) {
      const float place = boxes.data<float>()[4 * number + k] * static_cast<float>(extent - 1);
      return std::isnan(place) ? -1 : static_cast<int64_t>(std::clamp(place, -1e15F, 1e15F));
    };
    const int64_t top = edge(0, height);
    const int64_t left = edge(1, width);
    const int64_t bottom = edge(2, height);
    const int64_t right = edge(3, width);
    if (top > bottom || left > right) continue;
    const int64_t image = number / boxes.dim(1);
    const int64_t color = number % boxes.dim(1) % colors.dim(0);
    const auto paint = [&](int64_t y, int64_t x) {
      if (y < 0 || y >= height || x < 0 || x >= width) return;
      copy_elements(images, ((image * height + y) * width + x) * depth, colors,
                    color * colors.dim(1), depth);
    };
    for (int64_t x = std::max<int64_t>(left, 0); x <= std::min(right, width - 1); ++x) {
      paint(top, x);
      paint(bottom, x);
    }
    for (int64_t y = std::max<int64_t>(top, 0); y <= std::min(bottom, height - 1); ++y) {
      paint(y, left);
      paint(y, right);
    }
  }
}

}  // namespace headrace::kernels
