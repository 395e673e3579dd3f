// Decoding and encoding JPEG, PNG, GIF and BMP.

#include "kernels/images/image_files.h"

#include "lower/compose/library.h"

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
  DType dtype;  // Of a PNG. The other formats are uint8.
  Frames frames;
};

// As in TensorFlow, the bytes decide the format, whatever the op is called.
Tensor decode(std::string_view bytes, const Decoding& options, Workers& workers) {
  const int channels = options.jpeg.channels;
  if (bytes.starts_with("GIF8")) {
    require(channels == 0 || channels == 3, "a GIF gives 3 channels, not {}", channels);
    Tensor frames = kernels::decode_gif(bytes, options.frames == Frames::FirstOnly, workers);
    if (options.frames == Frames::Always || options.frames == Frames::OfGif) return frames;
    require(frames.dim(0) == 1, "the GIF has {} frames; use DecodeGif or DecodeImage",
            frames.dim(0));
    return frames.reshaped(subshape(frames.shape(), 1, 4));
  }
  Tensor image;
  if (bytes.starts_with("\xFF\xD8\xFF")) {
    image = decode_jpeg(bytes, options.jpeg, workers);
  } else if (bytes.starts_with("\x89PNG\r\n\x1A\n")) {
    image = kernels::decode_png(bytes, channels, options.dtype, workers);
  } else if (bytes.starts_with("BM")) {
    image = kernels::decode_bmp(bytes, channels);
  } else {
    fail("expected a JPEG, PNG, GIF or BMP file, got one that starts {}",
         in_quotes(bytes.substr(0, 12)));
  }
  return options.frames == Frames::Always ? image.reshaped(joined({1}, image.shape())) : image;
}

Value decode_image(const Op& op, Frames frames) {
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
  const Decoding options = {jpeg, dtype == DType::U8 ? dtype : DType::U16, frames};
  const Value image =
      op.between_stages({as_scalar(op[0], "contents")}, [options](Inputs in, Workers& workers) {
        return Tensors{decode(*in[0].data<std::string>(), options, workers)};
      })[0];
  if (image.dtype() == dtype) return image;
  if (dtype == DType::U16) return cast(image, dtype) * 256;
  return cast(image, dtype) * (image.dtype() == DType::U8 ? 1.0 / 255 : 1.0 / 65535);
}

Value decode_and_crop(const Op& op) {
  of_shape(op[1], {4}, "crop_window");
  Value image = decode_image(op, Frames::Never);
  // Only the size is specialised on: the corner is often random.
  const Shape size = to_ints(op.constant(slice_axis(op[1], 0, 2, 2)));
  for (int axis : {0, 1}) {
    const Value start = reshape(slice_axis(op[1], 0, axis, 1), {});
    require(size[axis] > 0 && size[axis] <= image.dim(axis),
            "cannot crop {} from an image of shape {}", size, image.shape());
    ir::check(start >= 0 && start <= image.dim(axis) - size[axis],
              "the crop window reaches outside the image");
    image = dynamic_slice(image, axis, start, size[axis]);
  }
  return image;
}

Value encode_jpeg(const Op& op) {
  const int64_t channels = of_rank(op[0], 3, "the image").dim(2);
  const int format = attr_choice(op, "format", {"", "grayscale", "rgb"}, "");
  require(format == 0 || channels == (format == 1 ? 1 : 3), "the format does not fit {} channels",
          channels);
  const bool variable = op.num_inputs() > 1;
  const kernels::JpegEncoding options = {attr_in(op, "quality", 95, 0, 100),
                                         op.attr_bool("progressive", false),
                                         op.attr_bool("optimize_size", false),
                                         op.attr_bool("chroma_downsampling", true),
                                         attr_choice(op, "density_unit", {"in", "cm"}, "in") == 0,
                                         attr_in(op, "x_density", 300, 0, 65535),
                                         attr_in(op, "y_density", 300, 0, 65535),
                                         op.attr_string("xmp_metadata", "")};
  return call_for(op, op.inputs(), {DType::String, {}},
                  [=](Inputs in, Outputs out, Workers& workers) {
                    kernels::JpegEncoding chosen = options;
                    if (variable)
                      chosen.quality = *kernels::single(in[1], "quality").data<int32_t>();
                    *out[0].data<std::string>() = kernels::encode_jpeg(in[0], chosen, workers);
                  });
}

// Leading axes are a batch.
Value encode_png(const Op& op) {
  const int rank = op[0].rank();
  require(rank >= 3, "the image must have rank 3 or more, but has shape {}", op[0].shape());
  const Shape shape = subshape(op[0].shape(), rank - 3, rank);
  const int compression = attr_in(op, "compression", -1, -1, 9);
  const auto run = [=](Inputs in, Outputs out, Workers& workers) {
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
  return call_for(op, {op[0]}, {DType::String, subshape(op[0].shape(), 0, rank - 3)}, run);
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
