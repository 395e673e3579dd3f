#pragma once

// The geometry and the keys of a partitioned variable's pieces.

#include <optional>
#include <string>
#include <string_view>

#include "formats/checkpoints/checkpoint.h"

namespace headrace::formats {

/// A slice with every length spelled out.
struct Box {
  Shape starts;
  Shape shape;
  bool operator==(const Box&) const = default;
};

/// Throws unless `slice` lies inside `full_shape`.
Box box_of(const Slice& slice, const Shape& full_shape);
/// No value if they have no element in common.
std::optional<Box> intersection(const Box& a, const Box& b);
/// Copies `part` from a tensor that holds the box `from_box` to one that holds `to_box`.
void copy_box(const Tensor& to, const Box& to_box, const Tensor& from, const Box& from_box,
              const Box& part);

/// The key under which a checkpoint stores one piece of the tensor `name`.
std::string slice_key(std::string_view name, const Slice& slice);

/// "PREFIX.data-00001-of-00004".
std::string shard_path(const std::string& prefix, int shard, int shards);

}  // namespace headrace::formats
