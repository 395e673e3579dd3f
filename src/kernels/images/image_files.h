#pragma once

// Image files. An image is [height, width, channels]; asking for 0 channels takes the file's own.

#include "kernels/support.h"

namespace headrace::kernels {

struct JpegDecoding {
  int channels = 0;
  int ratio = 1;  ///< Shrinks by 1, 2, 4 or 8.
  bool fancy_upscaling = true;
  bool accurate = false;  ///< The slower integer DCT.
  bool accept_truncated = false;
  bool operator==(const JpegDecoding&) const = default;
};

struct JpegEncoding {
  int quality = 95;
  bool progressive = false;
  bool optimize_size = false;
  bool chroma_downsampling = true;
  bool per_inch = true;  ///< The unit of the densities; otherwise per centimetre.
  int x_density = 300;
  int y_density = 300;
  std::string xmp;
  bool operator==(const JpegEncoding&) const = default;
};

Shape jpeg_shape(std::string_view bytes);
Tensor decode_jpeg(std::string_view bytes, const JpegDecoding& options, Workers& workers);
std::string encode_jpeg(const Tensor& image, const JpegEncoding& options, Workers& workers);

/// `dtype` is uint8 or uint16.
Tensor decode_png(std::string_view bytes, int channels, DType dtype, Workers& workers);
/// `compression` is zlib's level, or -1 for its default.
std::string encode_png(const Tensor& image, int compression, Workers& workers);

/// Gives [frames, height, width, 3].
Tensor decode_gif(std::string_view bytes, bool first_frame_only, Workers& workers);
Tensor decode_bmp(std::string_view bytes, int channels);

}  // namespace headrace::kernels
