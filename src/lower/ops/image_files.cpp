// Decoding and encoding JPEG, PNG, GIF and BMP.

#include "kernels/images/image_files.h"

#include "lower/compose/library.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

int attr_in(const Op& op, std::string_view name, int otherwise, int low, int high) {
  const int64_t value = op.attr_int(name, otherwise);
  require(value >= low && value <= high, "{} must be in [{}, {}], but is {}", name, low, high,
          value);
  return static_cast<int>(value);
}

// Which results have an axis of frames.
enum class Frames : uint8_t { Never, Always, OfGif, FirstOnly };

struct Decoding {
  kernels::JpegDecoding jpeg;
  DType dtype;
  Frames frames;
  bool operator==(const Decoding&) const = default;
};

// As in TensorFlow, the bytes decide the format, whatever the op is called. The result is
// uint8, or uint16 if it is a PNG and more than uint8 is asked for.
Tensor decode_stored(std::string_view bytes, const Decoding& options, Workers& workers) {
  const int channels = options.jpeg.channels;
  if (bytes.starts_with("GIF8")) {
    require(channels == 0 || channels == 3, "a GIF gives 3 channels, not {}", channels);
    Tensor frames = kernels::decode_gif(bytes, options.frames == Frames::FirstOnly, workers);
    require(frames.size() > 0, "the GIF has no pixels");
    if (options.frames == Frames::Always || options.frames == Frames::OfGif) return frames;
    require(frames.dim(0) == 1, "the GIF has {} frames; use DecodeGif or DecodeImage",
            frames.dim(0));
    return frames.reshaped(subshape(frames.shape(), 1, 4));
  }
  Tensor image;
  if (bytes.starts_with("\xFF\xD8\xFF")) {
    image = decode_jpeg(bytes, options.jpeg, workers);
  } else if (bytes.starts_with("\x89PNG\r\n\x1A\n")) {
    image = kernels::decode_png(bytes, channels,
                                options.dtype == DType::U8 ? DType::U8 : DType::U16, workers);
  } else if (bytes.starts_with("BM")) {
    image = kernels::decode_bmp(bytes, channels);
  } else {
    fail("expected a JPEG, PNG, GIF or BMP file, got one that starts {}",
         in_quotes(bytes.substr(0, 12)));
  }
  return options.frames == Frames::Always ? image.reshaped(joined({1}, image.shape())) : image;
}

template <class From, class To>
Tensor scaled(const Tensor& image, To factor) {
  Tensor result = Tensor::empty(dtype_of<To>, image.shape());
  std::ranges::transform(image.values<From>(), result.data<To>(),
                         [&](From level) { return static_cast<To>(level * factor); });
  return result;
}

Tensors decode(Inputs in, Workers& workers, const Decoding& options) {
  const Tensor image = decode_stored(*in[0].data<std::string>(), options, workers);
  if (image.dtype() == options.dtype) return {image};
  if (options.dtype == DType::U16) return {scaled<uint8_t>(image, uint16_t{256})};
  return {image.dtype() == DType::U8 ? scaled<uint8_t>(image, static_cast<float>(1.0 / 255))
                                     : scaled<uint16_t>(image, static_cast<float>(1.0 / 65535))};
}

// No format has an image without pixels.
FoundType image_type(const Decoding& options) {
  FoundType type(options.dtype, {Found{0, 1}, Found{1, 1}, Found{2, 1}});
  if (options.jpeg.channels != 0) type.shape[2] = options.jpeg.channels;
  if (options.frames == Frames::Always) type.shape.insert(type.shape.begin(), Found{3, 1});
  return type;
}

Decoding decoding_of(const Op& op, Frames frames) {
  const DType dtype = op.attr_dtype("dtype", DType::U8);
  require(dtype == DType::U8 || dtype == DType::U16 || dtype == DType::F32,
          "an image cannot be decoded to {}", dtype);
  const kernels::JpegDecoding jpeg = {
      attr_in(op, "channels", 0, 0, 4), attr_in(op, "ratio", 1, 1, 8),
      op.attr_bool("fancy_upscaling", true),
      attr_choice(op, "dct_method", {"", "INTEGER_FAST", "INTEGER_ACCURATE"}, "") == 2,
      op.attr_bool("try_recover_truncated", false)};
  require(jpeg.channels != 2, "channels must be 0, 1, 3 or 4");
  require(8 % jpeg.ratio == 0, "ratio must be 1, 2, 4 or 8, but is {}", jpeg.ratio);
  return {jpeg, dtype, frames};
}

Value decode_image(const Op& op, Frames frames) {
  const Decoding options = decoding_of(op, frames);
  const Value file = as_scalar(op[0], "contents");
  if (frames != Frames::OfGif)
    return call_dynamic(op, {file}, {image_type(options)}, decode, options)[0];
  // The format decides the rank.
  return op.between_stages(
      {file}, [options](Inputs in, Workers& workers) { return decode(in, workers, options); })[0];
}

// Input 1 is the top, the left, the height and the width of the window.
Tensors decode_window(Inputs in, Workers& workers, const Decoding& options) {
  const Tensor image = decode(in, workers, options)[0];
  const Shape window = to_ints(in[1]);
  const Shape size = subshape(window, 2, 4);
  for (int axis : {0, 1}) {
    require(size[axis] > 0 && size[axis] <= image.dim(axis),
            "cannot crop {} from an image of shape {}", size, image.shape());
    require(window[axis] >= 0 && window[axis] <= image.dim(axis) - size[axis],
            "the crop window reaches outside the image");
  }
  const int64_t channels = image.dim(2);
  const Tensor part = Tensor::empty(image.dtype(), {size[0], size[1], channels});
  for (int64_t y = 0; y < size[0]; ++y) {
    copy_elements(part, y * size[1] * channels, image,
                  ((window[0] + y) * image.dim(1) + window[1]) * channels, size[1] * channels);
  }
  return {part};
}

Values decode_and_crop(const Op& op) {
  const Decoding options = decoding_of(op, Frames::Never);
  const Value window = of_shape(op[1], {4}, "crop_window");
  FoundType type = image_type(options);
  // The size is often known although the corner is random.
  if (const std::optional<Extents> size = read_as_sizes(slice_axis(window, 0, 2, 2))) {
    for (int axis : {0, 1}) {
      if (always_at_most(1, (*size)[axis])) type.shape[axis] = (*size)[axis];
    }
  }
  return call_dynamic(op, {as_scalar(op[0], "contents"), window}, {type}, decode_window, options);
}

Value encode_jpeg(const Op& op) {
  const Extent channels = of_rank(op[0], 3, "the image").extent(2);
  const int format = attr_choice(op, "format", {"", "grayscale", "rgb"}, "");
  require(format == 0 || channels == (format == 1 ? 1 : 3), "the format does not fit {} channels",
          channels);
  const kernels::JpegEncoding options = {attr_in(op, "quality", 95, 0, 100),
                                         op.attr_bool("progressive", false),
                                         op.attr_bool("optimize_size", false),
                                         op.attr_bool("chroma_downsampling", true),
                                         attr_choice(op, "density_unit", {"in", "cm"}, "in") == 0,
                                         attr_in(op, "x_density", 300, 0, 65535),
                                         attr_in(op, "y_density", 300, 0, 65535),
                                         op.attr_string("xmp_metadata", "")};
  const auto run = [](Inputs in, Outputs out, Workers& workers, kernels::JpegEncoding chosen) {
    if (in.size() > 1) chosen.quality = *kernels::single(in[1], "quality").data<int32_t>();
    *out[0].data<std::string>() = kernels::encode_jpeg(in[0], chosen, workers);
  };
  return call_for(op, op.inputs(), {DType::String, {}}, run, options);
}

// Leading axes are a batch.
Value encode_png(const Op& op) {
  const int rank = op[0].rank();
  require(rank >= 3, "the image must have rank 3 or more, but has shape {}", op[0].extents());
  const auto run = [](Inputs in, Outputs out, Workers& workers, int compression) {
    const Shape shape = subshape(in[0].shape(), out[0].rank(), in[0].rank());
    const int64_t bytes = element_count(shape) * static_cast<int64_t>(size_of(in[0].dtype()));
    workers.parallel_for(out[0].size(), 50.0 * static_cast<double>(bytes),
                         [&](int64_t begin, int64_t end) {
                           for (int64_t i = begin; i < end; ++i) {
                             char* first = static_cast<char*>(in[0].raw()) + i * bytes;
                             out[0].data<std::string>()[i] = kernels::encode_png(
                                 Tensor::borrow(in[0].dtype(), shape, first), compression, workers);
                           }
                         });
  };
  return call_for(op, {op[0]}, {DType::String, subshape(op[0].extents(), 0, rank - 3)}, run,
                  attr_in(op, "compression", -1, -1, 9));
}

Value extract_jpeg_shape(const Op& op) {
  const Value shape = call_for(
      op, {as_scalar(op[0], "contents")}, {DType::I64, {3}}, [](Inputs in, Outputs out, Workers&) {
        const Shape found = kernels::jpeg_shape(*in[0].data<std::string>());
        std::copy(found.begin(), found.end(), out[0].data<int64_t>());
      });
  return cast(shape, op.attr_dtype("output_type", DType::I32));
}

}  // namespace

void add_image_files(OpTable& table) {
  for (const char* name : {"DecodeBmp", "DecodeJpeg", "DecodePng"}) {
    table.add(name, [](const Op& op) { return decode_image(op, Frames::Never); });
  }
  table.add("DecodeGif", [](const Op& op) { return decode_image(op, Frames::Always); });
  table.add("DecodeImage", [](const Op& op) {
    const bool animated = op.attr_bool("expand_animations", true);
    return decode_image(op, animated ? Frames::OfGif : Frames::FirstOnly);
  });
  table.add("DecodeAndCropJpeg", decode_and_crop);
  table.add("ExtractJpegShape", extract_jpeg_shape);
  table.add("EncodeJpeg", encode_jpeg);
  table.add("EncodeJpegVariableQuality", encode_jpeg);
  table.add("EncodePng", encode_png);
}

}  // namespace headrace::lower
