// libpng's error handler must not return. It throws here, through libpng's frames, which have
// unwind tables and own nothing that destroying the codec does not free.

#include <png.h>

#include <array>
#include <bit>

#include "kernels/images/image_files.h"

namespace headrace::kernels {
namespace {

[[noreturn]] void throw_png_error(png_structp /*png*/, png_const_charp message) {
  fail("bad PNG: {}", message);
}

void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

void poll_workers(png_structp png, png_uint_32 /*row*/, int /*pass*/) {
  static_cast<Workers*>(png_get_error_ptr(png))->poll();
}

class Codec {
 public:
  /// `workers` is polled after each row.
  Codec(bool writes, Workers& workers)
      : png((writes ? png_create_write_struct : png_create_read_struct)(
            PNG_LIBPNG_VER_STRING, &workers, throw_png_error, ignore_warning)),
        info(png_create_info_struct(png)),
        writes_(writes) {
    if (info == nullptr) fail(ErrorCode::ResourceExhausted, "libpng could not start");
    (writes ? png_set_write_status_fn : png_set_read_status_fn)(png, poll_workers);
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() {
    if (writes_) {
      png_destroy_write_struct(&png, &info);
    } else {
      png_destroy_read_struct(&png, &info, nullptr);
    }
  }

  png_structp png;
  png_infop info;

 private:
  bool writes_;
};

void read_bytes(png_structp png, png_bytep target, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  require(count <= rest.size(), "the PNG is cut short");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(target), count));
}

void write_bytes(png_structp png, png_bytep source, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(source), count);
}

std::vector<png_bytep> rows_of(const Tensor& image) {
  std::vector<png_bytep> rows(image.dim(0));
  for (size_t y = 0; y < rows.size(); ++y) {
    rows[y] = static_cast<png_bytep>(image.raw()) + y * (image.bytes() / rows.size());
  }
  return rows;
}

constexpr bool kSwapsBytes = std::endian::native == std::endian::little;

// Sets libpng's conversions, and gives the number of channels that they will produce.
int convert_to(const Codec& codec, int channels, bool wide) {
  png_structp png = codec.png;
  const int type = png_get_color_type(png, codec.info);
  const int depth = png_get_bit_depth(png, codec.info);
  const bool keyed = png_get_valid(png, codec.info, PNG_INFO_tRNS) != 0;
  const bool has_alpha = (type & PNG_COLOR_MASK_ALPHA) != 0;
  const bool has_color = (type & PNG_COLOR_MASK_COLOR) != 0;
  if (channels == 0) {
    channels = type == PNG_COLOR_TYPE_PALETTE ? (keyed ? 4 : 3) : png_get_channels(png, codec.info);
  }
  if (channels % 2 == 1) {
    if (keyed || has_alpha) png_set_strip_alpha(png);
  } else if (keyed) {
    png_set_tRNS_to_alpha(png);
  } else if (!has_alpha) {
    png_set_add_alpha(png, (1U << depth) - 1, PNG_FILLER_AFTER);
  }
  if (!wide) png_set_strip_16(png);
  if (wide && kSwapsBytes) png_set_swap(png);
  png_set_packing(png);
  png_set_interlace_handling(png);
  if (type == PNG_COLOR_TYPE_PALETTE) png_set_palette_to_rgb(png);
  if (!has_color && depth < 8) png_set_expand_gray_1_2_4_to_8(png);
  if (channels < 3 && has_color) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
  if (channels >= 3 && !has_color) png_set_gray_to_rgb(png);
  png_read_update_info(png, codec.info);
  return channels;
}

}  // namespace

Tensor decode_png(std::string_view bytes, int channels, DType dtype, Workers& workers) {
  const Codec codec(false, workers);
  png_set_read_fn(codec.png, &bytes, read_bytes);
  png_read_info(codec.png, codec.info);
  const bool wide = dtype == DType::U16 && png_get_bit_depth(codec.png, codec.info) == 16;
  const Shape shape = {png_get_image_height(codec.png, codec.info),
                       png_get_image_width(codec.png, codec.info),
                       convert_to(codec, channels, wide)};
  require(shape[0] * shape[1] < (1 << 29), "a PNG of shape {} is too large", shape);
  Tensor image = Tensor::empty(wide ? DType::U16 : DType::U8, shape);
  require(png_get_rowbytes(codec.png, codec.info) * shape[0] == image.bytes(),
          "the PNG cannot be converted to {} channels", shape[2]);
  png_read_image(codec.png, rows_of(image).data());
  png_read_end(codec.png, nullptr);
  if (image.dtype() == dtype) return image;
  Tensor widened = Tensor::empty(DType::U16, shape);
  auto* next = widened.data<uint16_t>();
  for (uint8_t level : image.values<uint8_t>()) *next++ = level * 257;
  return widened;
}

std::string encode_png(const Tensor& image, int compression, Workers& workers) {
  constexpr std::array kTypes = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                 PNG_COLOR_TYPE_RGB_ALPHA};
  require(image.size() > 0 && image.dim(2) <= 4 && image.dim(0) <= PNG_UINT_31_MAX &&
              image.dim(1) <= PNG_UINT_31_MAX,
          "a PNG cannot hold an image of shape {}", image.shape());
  require(image.dtype() == DType::U8 || image.dtype() == DType::U16, "a PNG cannot hold {}",
          image.dtype());
  const bool wide = image.dtype() == DType::U16;
  std::string bytes;
  const Codec codec(true, workers);
  png_set_write_fn(codec.png, &bytes, write_bytes, [](png_structp) {});
  png_set_compression_level(codec.png, compression);
  png_set_compression_mem_level(codec.png, 9);
  png_set_IHDR(codec.png, codec.info, image.dim(1), image.dim(0), wide ? 16 : 8,
               kTypes.at(image.dim(2) - 1), PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  png_write_info(codec.png, codec.info);
  if (wide && kSwapsBytes) png_set_swap(codec.png);
  png_write_image(codec.png, rows_of(image).data());
  png_write_end(codec.png, nullptr);
  return bytes;
}

}  // namespace headrace::kernels
