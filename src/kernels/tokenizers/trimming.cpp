#include "kernels/tokenizers/trimming.h"

#include <algorithm>

namespace headrace::kernels {
namespace {

/// Cuts the lengths of one row's segments.
void share(Shape& lengths, int64_t room) {
  // Segments that end before the room does stay whole. The others get `level` full turns each.
  Shape rising = lengths;
  std::ranges::sort(rising);
  int64_t level = 0;
  for (int64_t waiting = std::ssize(rising); const int64_t length : rising) {
    level = std::min(length, room / waiting);
    if (level < length) {
      room %= waiting;
      break;
    }
    room -= length;
    --waiting;
  }
  for (int64_t& length : lengths) {
    if (length > level) length = level + (room-- > 0 ? 1 : 0);
  }
}

}  // namespace

std::vector<Shape> round_robin_lengths(std::span<const Shape> splits, int64_t room) {
  for (const Shape& segment : splits) {
    require(segment.size() == splits[0].size(), "one segment has {} rows, and another {}",
            splits[0].size() - 1, segment.size() - 1);
  }
  std::vector<Shape> kept(splits.size());
  Shape lengths(splits.size());
  for (size_t row = 0; row + 1 < splits[0].size(); ++row) {
    for (size_t i = 0; i < splits.size(); ++i) lengths[i] = splits[i][row + 1] - splits[i][row];
    share(lengths, std::max<int64_t>(room, 0));
    for (size_t i = 0; i < splits.size(); ++i) kept[i].push_back(lengths[i]);
  }
  return kept;
}

}  // namespace headrace::kernels
