#include "formats/models/dimension_numbers.h"

#include <array>

#include "formats/proto/wire.h"

namespace headrace::formats {
namespace {

/// A message whose fields, numbered from 1 to `count`, are all integers or lists of them.
class IntegerFields {
 public:
  IntegerFields(std::string_view bytes, int count) : lists_(count + 1) {
    try {
      for (Reader reader(bytes); reader.next();) {
        if (reader.field() <= count) reader.append_integers(lists_.at(reader.field()));
      }
    } catch (const Error& error) {
      fail("the attribute \"dimension_numbers\" cannot be read: {}", error.what());
    }
  }

  const Shape& list(int field) const { return lists_.at(field); }
  /// A writer leaves out a field that is 0.
  int64_t single(int field) const { return list(field).empty() ? 0 : list(field).back(); }

  /// The axes of an image in channels-last order, from the fields that give them.
  Shape image(int batch, int spatial, int channels) const {
    return joined(joined({single(batch)}, list(spatial)), std::array{single(channels)});
  }
  Shape filter(int window, int inputs, int outputs) const {
    return joined(list(window), std::array{single(inputs), single(outputs)});
  }

 private:
  std::vector<Shape> lists_;
};

}  // namespace

DotAxes read_xla_dot_axes(std::string_view bytes) {
  const IntegerFields fields(bytes, 4);
  return {.left = {.batch = fields.list(3), .summed = fields.list(1)},
          .right = {.batch = fields.list(4), .summed = fields.list(2)}};
}

ConvolutionAxes read_xla_convolution_axes(std::string_view bytes) {
  const IntegerFields fields(bytes, 12);
  return {.input = fields.image(7, 11, 8),
          .filter = fields.filter(6, 3, 4),
          .output = fields.image(9, 12, 10)};
}

GatherAxes read_xla_gather_axes(std::string_view bytes) {
  const IntegerFields fields(bytes, 6);
  return {.offsets = fields.list(1),
          .collapsed = fields.list(2),
          .indexed = fields.list(3),
          .operand_batch = fields.list(5),
          .indices_batch = fields.list(6),
          .coordinates = fields.single(4)};
}

ConvolutionAxes read_uniform_convolution_axes(std::string_view bytes, int rank) {
  const IntegerFields fields(bytes, 9);
  if (fields.list(3).empty() && fields.list(6).empty() && fields.list(9).empty()) {
    Shape spatial;
    for (int axis = 2; axis < rank; ++axis) spatial.push_back(axis);
    const Shape image = joined(joined({0}, spatial), Shape{1});
    return {.input = image, .filter = joined(spatial, Shape{1, 0}), .output = image};
  }
  return {.input = fields.image(1, 3, 2),
          .filter = fields.filter(6, 4, 5),
          .output = fields.image(7, 9, 8)};
}

}  // namespace headrace::formats
