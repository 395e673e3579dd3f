// GIF and BMP.

#include <gif_lib.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "kernels/bytes.h"
#include "kernels/image_files.h"

namespace headrace::kernels {
namespace {

int read_gif_bytes(GifFileType* gif, GifByteType* target, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = rest.copy(reinterpret_cast<char*>(target), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

[[noreturn]] void throw_gif_error(int code) {
  const char* text = GifErrorString(code);
  fail("bad GIF: {}", text != nullptr ? text : "unknown error");
}

// Paints a frame over what `canvas` holds, clipped to it.
void paint_frame(GifFileType* gif, int frame, uint8_t* canvas, int64_t height, int64_t width) {
  const SavedImage& image = gif->SavedImages[frame];
  const GifImageDesc& place = image.ImageDesc;
  const ColorMapObject* palette = place.ColorMap != nullptr ? place.ColorMap : gif->SColorMap;
  require(palette != nullptr && image.RasterBits != nullptr, "frame {} of the GIF has no colours",
          frame);
  GraphicsControlBlock control{};
  DGifSavedExtensionToGCB(gif, frame, &control);
  for (int64_t y = 0; y < std::min<int64_t>(place.Height, height - place.Top); ++y) {
    for (int64_t x = 0; x < std::min<int64_t>(place.Width, width - place.Left); ++x) {
      const int index = image.RasterBits[y * place.Width + x];
      if (index == control.TransparentColor) continue;
      if (index >= palette->ColorCount) fail("the GIF has no colour {}", index);
      uint8_t* pixel = canvas + ((place.Top + y) * width + place.Left + x) * 3;
      pixel[0] = palette->Colors[index].Red;
      pixel[1] = palette->Colors[index].Green;
      pixel[2] = palette->Colors[index].Blue;
    }
  }
}

}  // namespace

Tensor decode_gif(std::string_view bytes, bool first_frame_only) {
  int code = 0;
  const auto close = [](GifFileType* file) { DGifCloseFile(file, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, read_gif_bytes, &code));
  if (!gif) throw_gif_error(code);
  if (DGifSlurp(gif.get()) != GIF_OK) throw_gif_error(gif->Error);
  require(gif->ImageCount > 0, "the GIF has no frames");
  // As in TensorFlow, the largest frame sets the size, whatever the screen's.
  int64_t height = 0;
  int64_t width = 0;
  for (const SavedImage& image : std::span(gif->SavedImages, gif->ImageCount)) {
    height = std::max<int64_t>(height, image.ImageDesc.Height);
    width = std::max<int64_t>(width, image.ImageDesc.Width);
  }
  const int frames = first_frame_only ? 1 : gif->ImageCount;
  const int64_t size = height * width * 3;
  Tensor result = Tensor::zeros(DType::U8, {frames, height, width, 3});
  for (int frame = 0; frame < frames; ++frame) {
    if (frame > 0) copy_elements(result, frame * size, result, (frame - 1) * size, size);
    paint_frame(gif.get(), frame, result.data<uint8_t>() + frame * size, height, width);
  }
  return result;
}

Tensor decode_bmp(std::string_view bytes, int channels) {
  const auto field = [&](size_t offset) -> int64_t {
    return static_cast<int32_t>(read_little_endian(bytes, offset, 4));
  };
  const int64_t start = field(10);
  const int64_t width = field(18);
  const bool top_down = field(22) < 0;
  const int64_t height = std::abs(field(22));
  const auto bits = static_cast<int64_t>(read_little_endian(bytes, 28, 2));
  require(bits == 8 || bits == 24 || bits == 32, "a BMP must have 8, 24 or 32 bits a pixel, not {}",
          bits);
  const int64_t stored = bits / 8;
  const int64_t depth = channels != 0 ? channels : stored;
  require(depth != 1 || stored == 1, "a BMP in colour cannot give 1 channel");
  require(start >= 0 && width > 0 && height > 0 && width * height < (1 << 30),
          "the BMP's header is damaged");
  const int64_t row_bytes = round_up(width * stored, 4);
  require(start + (height - 1) * row_bytes + width * stored <= std::ssize(bytes),
          "the BMP is cut short");
  Tensor image = Tensor::empty(DType::U8, {height, width, depth});
  auto* next = image.data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    const char* pixel = bytes.data() + start + (top_down ? y : height - 1 - y) * row_bytes;
    for (int64_t x = 0; x < width; ++x, pixel += stored) {
      // Stored as blue, green, red, alpha.
      for (int64_t k = 0; k < std::min<int64_t>(depth, 3); ++k) {
        *next++ = pixel[stored == 1 ? 0 : 2 - k];
      }
      if (depth == 4) *next++ = stored == 4 ? pixel[3] : 255;
    }
  }
  return image;
}

}  // namespace headrace::kernels
