// libjpeg's error handler must not return. It throws here, through libjpeg's frames, which have
// unwind tables and own nothing that jpeg_destroy does not free.

#include <cstdio>
// jpeglib.h needs FILE first.
#include <jerror.h>
#include <jpeglib.h>

#include <array>

#include "kernels/images/image_files.h"

namespace headrace::kernels {
namespace {

[[noreturn]] void throw_jpeg_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  codec->err->format_message(codec, text.data());
  fail("bad JPEG: {}", text.data());
}

// libjpeg reports its progress for each row, or row of blocks.
void poll_workers(j_common_ptr codec) { static_cast<Workers*>(codec->client_data)->poll(); }

template <class State>
struct Codec {
  jpeg_error_mgr errors{};
  State state{};

  Codec() {
    state.err = jpeg_std_error(&errors);
    errors.error_exit = throw_jpeg_error;
    errors.emit_message = [](j_common_ptr, int) {};
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&state)); }
};

struct Decoder : Codec<jpeg_decompress_struct> {
  Decoder(std::string_view bytes, bool accept_truncated, Workers& workers) {
    if (!accept_truncated) {
      errors.emit_message = [](j_common_ptr codec, int) {
        if (codec->err->msg_code == JWRN_JPEG_EOF) throw_jpeg_error(codec);
      };
    }
    jpeg_create_decompress(&state);
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&state, TRUE);
    // Each scan of a progressive file revisits every block, so a small file could take hours.
    progress.progress_monitor = [](j_common_ptr codec) {
      poll_workers(codec);
      constexpr int kMostScans = 500;
      require(reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= kMostScans,
              "the JPEG has more than {} scans", kMostScans);
    };
    state.progress = &progress;
    state.client_data = &workers;
  }

  jpeg_progress_mgr progress{};
};

// Adobe's files store the inks inverted.
void inks_to_rgb(std::span<const uint8_t> inks, bool inverted, uint8_t* rgb) {
  const auto light = [&](size_t i) { return inverted ? inks[i] : 255 - inks[i]; };
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (size_t k = 0; k < 3; ++k) *rgb++ = light(pixel + k) * light(pixel + 3) / 255;
  }
}

// Collects the encoder's output.
struct Destination : jpeg_destination_mgr {
  std::string bytes;

  static Destination& of(j_compress_ptr codec) { return *static_cast<Destination*>(codec->dest); }

  Destination() : jpeg_destination_mgr{} {
    empty_output_buffer = [](j_compress_ptr codec) -> boolean {
      Destination& self = of(codec);
      const size_t full = self.bytes.size();
      self.bytes.resize(2 * full + 4096);
      self.next_output_byte = reinterpret_cast<JOCTET*>(self.bytes.data()) + full;
      self.free_in_buffer = self.bytes.size() - full;
      return TRUE;
    };
    init_destination = [](j_compress_ptr codec) { codec->dest->empty_output_buffer(codec); };
    term_destination = [](j_compress_ptr codec) {
      of(codec).bytes.resize(of(codec).bytes.size() - codec->dest->free_in_buffer);
    };
  }
};

}  // namespace

Shape jpeg_shape(std::string_view bytes) {
  Workers caller;
  const Decoder decoder(bytes, false, caller);
  return {decoder.state.image_height, decoder.state.image_width, decoder.state.num_components};
}

Tensor decode_jpeg(std::string_view bytes, const JpegDecoding& options, Workers& workers) {
  Decoder decoder(bytes, options.accept_truncated, workers);
  jpeg_decompress_struct& state = decoder.state;
  const int channels = options.channels != 0 ? options.channels : std::min(state.num_components, 3);
  require(channels == 1 || channels == 3, "a JPEG gives 1 or 3 channels, not {}", channels);
  const bool inks = state.jpeg_color_space == JCS_CMYK || state.jpeg_color_space == JCS_YCCK;
  state.out_color_space = channels == 1 ? JCS_GRAYSCALE : inks ? JCS_CMYK : JCS_RGB;
  state.do_fancy_upsampling = options.fancy_upscaling ? TRUE : FALSE;
  state.scale_num = 1;
  state.scale_denom = options.ratio;
  state.dct_method = options.accurate ? JDCT_ISLOW : JDCT_IFAST;
  jpeg_calc_output_dimensions(&state);
  const Shape shape = {state.output_height, state.output_width, channels};
  require(element_count(shape) < (1 << 29), "a JPEG of shape {} is too large", shape);
  Tensor image = Tensor::empty(DType::U8, shape);
  jpeg_start_decompress(&state);
  std::vector<uint8_t> ink_row(state.out_color_space == JCS_CMYK ? shape[1] * 4 : 0);
  for (int64_t y = 0; y < shape[0]; ++y) {
    uint8_t* row = image.data<uint8_t>() + y * shape[1] * channels;
    JSAMPROW target = ink_row.empty() ? row : ink_row.data();
    require(jpeg_read_scanlines(&state, &target, 1) == 1, "the JPEG ends at row {}", y);
    inks_to_rgb(ink_row, state.saw_Adobe_marker != 0, row);
  }
  return image;
}

std::string encode_jpeg(const Tensor& image, const JpegEncoding& options, Workers& workers) {
  const int64_t channels = of_rank(image, 3, "the image").dim(2);
  require((channels == 1 || channels == 3) && image.dim(0) <= JPEG_MAX_DIMENSION &&
              image.dim(1) <= JPEG_MAX_DIMENSION,
          "a JPEG cannot hold an image of shape {}", image.shape());
  require(options.quality >= 0 && options.quality <= 100, "quality must be in [0, 100], but is {}",
          options.quality);
  Destination destination;
  Codec<jpeg_compress_struct> encoder;
  jpeg_compress_struct& state = encoder.state;
  jpeg_create_compress(&state);
  state.dest = &destination;
  jpeg_progress_mgr progress{.progress_monitor = poll_workers};
  state.progress = &progress;
  state.client_data = &workers;
  state.image_height = image.dim(0);
  state.image_width = image.dim(1);
  state.input_components = static_cast<int>(channels);
  state.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&state);
  state.optimize_coding = options.optimize_size ? TRUE : FALSE;
  state.density_unit = options.per_inch ? 1 : 2;
  state.X_density = options.x_density;
  state.Y_density = options.y_density;
  jpeg_set_quality(&state, options.quality, TRUE);
  if (options.progressive) jpeg_simple_progression(&state);
  for (int k = 0; k < state.num_components && !options.chroma_downsampling; ++k) {
    state.comp_info[k].h_samp_factor = state.comp_info[k].v_samp_factor = 1;
  }
  jpeg_start_compress(&state, TRUE);
  if (!options.xmp.empty()) {
    const std::string marker = std::string("http://ns.adobe.com/xap/1.0/") + '\0' + options.xmp;
    jpeg_write_marker(&state, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()),
                      marker.size());
  }
  for (int64_t y = 0; y < image.dim(0); ++y) {
    JSAMPROW row = image.data<uint8_t>() + y * image.dim(1) * channels;
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  return std::move(destination.bytes);
}

}  // namespace headrace::kernels
