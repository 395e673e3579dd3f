#include "formats/checkpoints/slice.h"

#include <algorithm>
#include <bit>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

// TensorFlow's OrderedCode: as many leading ones as there are bytes, then the number with its sign.
void append_ordered(std::string& key, int64_t value) {
  const auto magnitude = static_cast<uint64_t>(value < 0 ? ~value : value);
  const int length = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  for (int i = 0; i < length; ++i) {
    const int shift = std::min(8 * (length - 1 - i), 63);
    const int ones = std::clamp(length - 8 * i, 0, 8);
    key += static_cast<char>(value >> shift ^ 0xFF00 >> ones);
  }
}

}  // namespace

Box box_of(const Slice& slice, const Shape& full_shape) {
  require(slice.extents.size() == full_shape.size(), "a slice has {} axes, but its tensor is {}",
          slice.extents.size(), full_shape);
  Box box;
  for (size_t axis = 0; axis < full_shape.size(); ++axis) {
    const auto [start, length] = slice.extents[axis];
    const int64_t size = length == -1 ? full_shape[axis] : length;
    require(start >= 0 && size >= 0 && size <= full_shape[axis] && start <= full_shape[axis] - size,
            "a slice of {} from {} on lies outside axis {} of {}", length, start, axis, full_shape);
    box.starts.push_back(start);
    box.shape.push_back(size);
  }
  return box;
}

std::optional<Box> intersection(const Box& a, const Box& b) {
  Box common;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const int64_t start = std::max(a.starts[axis], b.starts[axis]);
    const int64_t end = std::min(a.starts[axis] + a.shape[axis], b.starts[axis] + b.shape[axis]);
    if (start >= end) return std::nullopt;
    common.starts.push_back(start);
    common.shape.push_back(end - start);
  }
  return common;
}

void copy_box(const Tensor& to, const Box& to_box, const Tensor& from, const Box& from_box,
              const Box& part) {
  // Axes from `outer` on are contiguous in both tensors.
  size_t outer = part.shape.size();
  int64_t run = 1;
  while (outer > 0) {
    const int64_t extent = part.shape[--outer];
    run *= extent;
    if (extent != to_box.shape[outer] || extent != from_box.shape[outer]) break;
  }
  const Shape to_strides = strides_of(to_box.shape);
  const Shape from_strides = strides_of(from_box.shape);
  const int64_t runs = element_count(part.shape) / run;
  for (int64_t i = 0; i < runs; ++i) {
    int64_t to_offset = 0;
    int64_t from_offset = 0;
    int64_t rest = i;
    for (size_t axis = part.shape.size(); axis-- > 0;) {
      int64_t position = part.starts[axis];
      if (axis < outer) {
        position += rest % part.shape[axis];
        rest /= part.shape[axis];
      }
      to_offset += (position - to_box.starts[axis]) * to_strides[axis];
      from_offset += (position - from_box.starts[axis]) * from_strides[axis];
    }
    copy_elements(to, to_offset, from, from_offset, run);
  }
}

std::string slice_key(std::string_view name, const Slice& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xFF') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  // The rank, after the number of bytes that it takes.
  if (!slice.extents.empty()) key += '\1';
  key += static_cast<char>(slice.extents.size());
  for (const Slice::Extent& extent : slice.extents) {
    append_ordered(key, extent.start);
    append_ordered(key, extent.length);
  }
  return key;
}

std::string shard_path(const std::string& prefix, int shard, int shards) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix, shard, shards);
}

Shape SliceSpec::shape() const { return box_of(slice, full_shape).shape; }

SliceSpec parse_slice_spec(std::string_view text) {
  const auto malformed = [&] {
    fail("{} is not a shape and a slice, such as \"200 2 0,100:-\"", in_quotes(text));
  };
  const auto number = [&](std::string_view digits) {
    const uint64_t value = parse_unsigned(digits).value_or(UINT64_MAX);
    if (value > kMaxElements) malformed();
    return static_cast<int64_t>(value);
  };
  const std::vector<std::string> words = split_text(trimmed(text), ' ');
  if (words.size() < 2) malformed();
  SliceSpec spec;
  for (size_t i = 0; i + 1 < words.size(); ++i) spec.full_shape.push_back(number(words[i]));
  for (const std::string& extent : split_text(words.back(), ':')) {
    const std::vector<std::string> parts = split_text(extent, ',');
    if (extent != "-" && parts.size() != 2) malformed();
    spec.slice.extents.push_back(extent == "-" ? Slice::Extent{}
                                               : Slice::Extent{number(parts[0]), number(parts[1])});
  }
  element_count(spec.full_shape);
  box_of(spec.slice, spec.full_shape);
  return spec;
}

}  // namespace headrace::formats
