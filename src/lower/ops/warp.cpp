// Sampling images, [batch, height, width, channels], at places that are computed at run time.

#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

Value images_at(const Op& op, int input) {
  const Value images = of_rank(op[input], 4, "images");
  require(images.extent(1) > 0 && images.extent(2) > 0, "the images are empty: {}",
          images.extents());
  return images;
}

Shape size_at(const Op& op, int input) {
  of_shape(op[input], {2}, "the size");
  const Shape size = op.ints(input);
  require(size[0] > 0 && size[1] > 0, "the size must be positive, but is {}", size);
  return size;
}

// Entry `k` of each row of a matrix, as [rows, 1, 1].
Value column(Value matrix, int64_t k) {
  return reshape(slice_axis(matrix, 1, k, 1), {matrix.extent(0), 1, 1});
}

// Numbers the pixels of a whole batch. `y` and `x` are whole floats, and are clamped.
Value pixel_number(const Extents& images, Value batch, Value y, Value x) {
  const auto index = [](Value place, const Extent& extent) {
    return clamp(cast(place, DType::I64), 0, extent - 1);
  };
  return (cast(batch, DType::I64) * images[1] + index(y, images[1])) * images[2] +
         index(x, images[2]);
}

// The channels at each place.
Value pixels(Value images, Value batch, Value y, Value x) {
  const Extent count = extent_of(images, 0, 3);
  return gather(reshape(images, {count, images.extent(3)}),
                pixel_number(images.extents(), batch, y, x), 0);
}

Value for_channels(Value x) { return expand_dims(x, x.rank()); }
Value within(Value place, const Extent& extent) { return place >= 0 && place <= extent - 1; }
Value ceiling(Value x) { return ir::map(Fn::Ceil, {x}); }

// Where the pixels of each crop lie in the images. Each value broadcasts to [boxes, height, width].
struct Crops {
  Value batch;
  Value y;
  Value x;
  Value inside;
  bool nearest;

  Crops(const Op& op, int boxes_input, const Extents& images, const Shape& size)
      : nearest(attr_choice(op, "method", {"bilinear", "nearest"}, "bilinear") == 1) {
    const Extent count = op[boxes_input + 1].count();
    const Value boxes = count.is(0) ? reshape(op[boxes_input], {0, 4})
                                    : of_shape(op[boxes_input], {count, 4}, "boxes");
    check_indices(op[boxes_input + 1], images[0], "box_index");
    const auto places = [&](int axis) {
      const Value first = column(boxes, axis - 1);
      const Value last = column(boxes, axis + 1);
      const int64_t steps = size[axis - 1] - 1;
      const Extent span = images[axis] - 1;
      if (steps == 0) return 0.5 * (first + last) * span;
      const Value step =
          ir::iota(op.graph(), DType::F32, axis == 1 ? Shape{steps + 1, 1} : Shape{steps + 1});
      return first * span + step * ((last - first) * span / steps);
    };
    batch = reshape(op[boxes_input + 1], {count, 1, 1});
    y = places(1);
    x = places(2);
    inside = for_channels(within(y, images[1]) && within(x, images[2]));
  }
  Value y_share() const { return for_channels(y - floor(y)); }
  Value x_share() const { return for_channels(x - floor(x)); }
  // Top left, top right, bottom left, bottom right.
  std::array<Value, 4> corners(Value images) const {
    const auto at = [&](Value row, Value place) {
      return cast(pixels(images, batch, row, place), DType::F32);
    };
    return {at(floor(y), floor(x)), at(floor(y), ceiling(x)), at(ceiling(y), floor(x)),
            at(ceiling(y), ceiling(x))};
  }
};

Value crop_and_resize(const Op& op) {
  const Value images = images_at(op, 0);
  const Crops crops(op, 1, images.extents(), size_at(op, 3));
  Value sampled;
  if (crops.nearest) {
    sampled = cast(pixels(images, crops.batch, round_half_away(crops.y), round_half_away(crops.x)),
                   DType::F32);
  } else {
    const std::array<Value, 4> corner = crops.corners(images);
    const Value top = corner[0] + (corner[1] - corner[0]) * crops.x_share();
    const Value bottom = corner[2] + (corner[3] - corner[2]) * crops.x_share();
    sampled = top + (bottom - top) * crops.y_share();
  }
  return select(crops.inside, sampled, op.attr_float("extrapolation_value", 0));
}

Shape crop_size_of(Value gradient, Value boxes, const Extents& images) {
  require(gradient.rank() == 4 && gradient.extent(0) == boxes.count() && gradient.dim(1) > 0 &&
              gradient.dim(2) > 0 && images[1] > 0 && images[2] > 0 && gradient.dim(3) == images[3],
          "a gradient of shape {} does not fit {} boxes in images of shape {}", gradient.extents(),
          boxes.count(), images);
  return {gradient.dim(1), gradient.dim(2)};
}

Value crop_gradient_by_image(const Op& op) {
  of_shape(op[3], {4}, "image_size");
  const Extents shape = op.extents(3);
  const Crops crops(op, 1, shape, crop_size_of(op[0], op[2], shape));
  Value sums =
      ir::zeros(op.graph(), {DType::F32, {element_count(subshape(shape, 0, 3)), shape[3]}});
  const auto add = [&](Value y, Value x, Value share) {
    const Value numbers = pixel_number(shape, crops.batch, y, x);
    sums = scatter(sums, reshape(numbers, {numbers.count()}),
                   reshape(select(crops.inside, share, 0), {numbers.count(), shape[3]}), Fn::Add);
  };
  if (crops.nearest) {
    add(round_half_away(crops.y), round_half_away(crops.x), op[0]);
  } else {
    for (bool bottom : {false, true}) {
      const Value y = bottom ? ceiling(crops.y) : floor(crops.y);
      const Value share = op[0] * (bottom ? crops.y_share() : 1 - crops.y_share());
      add(y, floor(crops.x), share * (1 - crops.x_share()));
      add(y, ceiling(crops.x), share * crops.x_share());
    }
  }
  return cast(reshape(sums, shape), op.attr_dtype("T"));
}

Value crop_gradient_by_boxes(const Op& op) {
  const Value images = images_at(op, 1);
  const Shape size = crop_size_of(op[0], op[3], images.extents());
  const Crops crops(op, 2, images.extents(), size);
  const std::array<Value, 4> corner = crops.corners(images);
  const auto mixed = [](Value a, Value b, Value share) { return (1 - share) * a + share * b; };
  const std::array<Value, 2> slopes = {
      mixed(corner[2] - corner[0], corner[3] - corner[1], crops.x_share()),
      mixed(corner[1] - corner[0], corner[3] - corner[2], crops.y_share())};
  Values edges(4);
  for (int axis : {0, 1}) {
    const Value step = ir::iota(op.graph(), DType::F32, {size[0], size[1], 1}, axis);
    const Value progress = size[axis] == 1 ? full_like(step, 0.5) : step / (size[axis] - 1);
    const Value moved =
        select(crops.inside, slopes.at(axis) * op[0], 0) * (images.dim(axis + 1) - 1);
    edges[axis] = reduce(Fn::Add, moved * (1 - progress), {1, 2, 3});
    edges[axis + 2] = reduce(Fn::Add, moved * progress, {1, 2, 3});
  }
  return ir::stack(edges, 1);
}

enum class FillMode : uint8_t { Constant, Nearest, Reflect, Wrap };

// Brings a place that is outside [0, extent - 1] back in.
Value folded(Value place, int64_t extent, FillMode mode) {
  if (mode == FillMode::Constant) return place;
  const auto whole = [](Value x) { return ir::map(Fn::Trunc, {x}); };
  if (mode == FillMode::Reflect && extent > 1) {
    const int64_t period = 2 * extent;
    const Value rest = place - period * whole(place / period);
    place = select(place < 0, select(rest < -extent, rest + period, -rest - 1),
                   select(rest >= extent, period - rest - 1, rest));
  } else if (mode == FillMode::Wrap && extent > 1) {
    const Value turns = whole(place / (extent - 1));
    place =
        select(within(place, extent), place, place - extent * select(place < 0, turns - 1, turns));
  }
  return clamp(place, 0, extent - 1);
}

Value projective_transform(const Op& op) {
  const Value images = of_rank(op[0], 4, "images");
  const Value transforms = of_rank(op[1], 2, "transforms");
  const bool is_shared = !transforms.extent(0).is(images.extent(0)) && transforms.extent(0) == 1;
  of_shape(transforms, {is_shared ? 1 : images.extent(0), 8}, "transforms");
  const Shape size = size_at(op, 2);
  const auto mode = static_cast<FillMode>(
      attr_choice(op, "fill_mode", {"CONSTANT", "NEAREST", "REFLECT", "WRAP"}, "CONSTANT"));
  const Value filler = op.num_inputs() > 3 ? cast(as_scalar(op[3], "fill_value"), images.dtype())
                                           : ir::zeros(op.graph(), {images.dtype(), {}});
  const auto linear = [&](int first) {
    return column(transforms, first) * ir::iota(op.graph(), DType::F32, size, 1) +
           column(transforms, first + 1) * ir::iota(op.graph(), DType::F32, size, 0);
  };
  const Value depth = linear(6) + 1;
  const Value x = folded((linear(0) + column(transforms, 2)) / depth, images.dim(2), mode);
  const Value y = folded((linear(3) + column(transforms, 5)) / depth, images.dim(1), mode);
  const Value batch = ir::iota(op.graph(), DType::I64, {images.extent(0), 1, 1});
  const bool is_nearest = attr_choice(op, "interpolation", {"NEAREST", "BILINEAR"}) == 0;
  // `fetch(row, place)` gives some channels of the pixels there.
  const auto sample = [&](const auto& fetch) {
    const auto read = [&](Value row, Value place) {
      return select(for_channels(within(row, images.extent(1)) && within(place, images.extent(2))),
                    fetch(row, place), filler);
    };
    const auto mixed = [](Value a, Value b, Value place) {
      return for_channels(floor(place) + 1 - place) * cast(a, DType::F32) +
             for_channels(place - floor(place)) * cast(b, DType::F32);
    };
    const auto across = [&](Value row) {
      return mixed(read(row, floor(x)), read(row, floor(x) + 1), x);
    };
    const Value sampled =
        is_nearest ? read(round_half_away(y), round_half_away(x))
                   : cast(mixed(across(floor(y)), across(floor(y) + 1), y), images.dtype());
    return select(for_channels(depth == 0), filler, sampled);
  };
  // A few channels cannot fill a vector, so each is sampled by itself, with a pixel in each lane.
  constexpr int64_t kFewChannels = 4;
  const Extent& channels = images.extent(3);
  if (!channels.is_fixed() || channels.fixed() < 2 || channels.fixed() > kFewChannels)
    return sample([&](Value row, Value place) { return pixels(images, batch, row, place); });
  Values planes;
  for (int64_t channel = 0; channel < channels.fixed(); ++channel) {
    const Value plane = slice_axis(images, 3, channel, 1);
    planes.push_back(squeeze(
        sample([&](Value row, Value place) { return pixels(plane, batch, row, place); }), 3));
  }
  return ir::stack(planes, 3);
}

// What a glimpse shows past the image's edge. TensorFlow's noise cannot be reproduced, so this is
// other noise of the same distribution.
Value glimpse_noise(const Op& op, Value images, const Type& type) {
  const bool unnamed = op.attr_string("noise", "uniform").empty();
  const int kind = unnamed ? (op.attr_bool("uniform_noise", true) ? 1 : 2)
                           : attr_choice(op, "noise", {"zero", "uniform", "gaussian"}, "uniform");
  if (kind == 0) return ir::zeros(op.graph(), type);
  const Value seed = ir::integer(op.graph(), DType::U64, 0);
  const Shape axes = kind == 1 ? Shape{1, 2, 3} : Shape{1, 2};
  const Value least = reduce(Fn::Min, images, axes, true);
  const Value most = reduce(Fn::Max, images, axes, true);
  if (kind == 1) {
    return least + ir::random(ir::Distribution::Uniform, type, seed, seed, seed) * (most - least);
  }
  const auto mean = [&](Value x) { return reduce(Fn::Add, x, axes, true) / (x.dim(1) * x.dim(2)); };
  const Value deviation = images - mean(images);
  const Value normal = ir::random(ir::Distribution::Normal, type, seed, seed, seed);
  return clamp(mean(images) + normal * sqrt(mean(deviation * deviation)), least, most);
}

Value extract_glimpse(const Op& op) {
  const Value images = images_at(op, 0);
  of_shape(op[1], {2}, "size");
  const Shape size = op.ints(1);
  const Value offsets = of_shape(op[2], {images.extent(0), 2}, "offsets");
  const bool centered = op.attr_bool("centered", true);
  const bool normalized = op.attr_bool("normalized", true);
  const bool first_version = op.node().op == "ExtractGlimpse";
  const auto places = [&](int axis) {
    const auto extent = static_cast<double>(images.dim(axis + 1));
    Value start = column(offsets, axis) * (normalized ? extent : 1);
    if (centered) start = start / (first_version || normalized ? 2 : 1) + extent / 2;
    if (first_version || (centered && normalized)) {
      start = start - static_cast<double>(size[axis]) / 2;
    }
    return ir::map(Fn::Trunc, {start}) + ir::iota(op.graph(), DType::F32, size, axis);
  };
  const Value y = places(0);
  const Value x = places(1);
  const Value seen =
      pixels(images, ir::iota(op.graph(), DType::I64, {images.extent(0), 1, 1}), y, x);
  return select(for_channels(within(y, images.dim(1)) && within(x, images.dim(2))), seen,
                glimpse_noise(op, images, seen.type()));
}

}  // namespace

void add_warp(OpTable& table) {
  table.add("CropAndResize", crop_and_resize);
  table.add("CropAndResizeGradBoxes", crop_gradient_by_boxes);
  table.add("CropAndResizeGradImage", crop_gradient_by_image);
  table.add("ExtractGlimpse", extract_glimpse);
  table.add("ExtractGlimpseV2", extract_glimpse);
  table.add("ImageProjectiveTransformV2", projective_transform);
  table.add("ImageProjectiveTransformV3", projective_transform);
}

}  // namespace headrace::lower
