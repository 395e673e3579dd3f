// GIF and BMP.

#include <gif_lib.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "kernels/bytes.h"
#include "kernels/images/image_files.h"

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

struct Frame {
  Tensor indices;  ///< Into the palette, as [height, width].
  int transparent_index;
};

// Each of these readers gives false where the file is damaged or cut short.

bool read_pixels(GifFileType* gif, const Tensor& indices, Workers& workers) {
  const auto read_rows = [&](int64_t first, int64_t step) {
    for (int64_t y = first; y < indices.dim(0); y += step) {
      workers.poll();
      uint8_t* row = indices.data<uint8_t>() + y * indices.dim(1);
      if (DGifGetLine(gif, row, gif->Image.Width) != GIF_OK) return false;
    }
    return true;
  };
  if (!gif->Image.Interlace) return read_rows(0, 1);
  return read_rows(0, 8) && read_rows(4, 8) && read_rows(2, 4) && read_rows(1, 2);
}

// Only the first control block before a frame counts.
bool read_extension(GifFileType* gif, std::optional<int>& transparent_index) {
  int kind = 0;
  GifByteType* block = nullptr;  // Its length, and then its bytes.
  if (DGifGetExtension(gif, &kind, &block) != GIF_OK) return false;
  if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr && !transparent_index) {
    GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
    DGifExtensionToGCB(block[0], block + 1, &control);
    transparent_index = control.TransparentColor;
  }
  while (block != nullptr) {
    if (DGifGetExtensionNext(gif, &block) != GIF_OK) return false;
  }
  return true;
}

// As in TensorFlow, damage ends the file, and the whole frames before it are kept.
std::vector<Frame> read_frames(GifFileType* gif, Workers& workers) {
  std::vector<Frame> frames;
  std::optional<int> transparent_index;
  GifRecordType record = UNDEFINED_RECORD_TYPE;
  while (DGifGetRecordType(gif, &record) == GIF_OK && record != TERMINATE_RECORD_TYPE) {
    if (record == EXTENSION_RECORD_TYPE) {
      if (!read_extension(gif, transparent_index)) break;
      continue;
    }
    if (DGifGetImageDesc(gif) != GIF_OK) break;
    const Shape shape = {gif->Image.Height, gif->Image.Width};
    if (element_count(shape) == 0 || !std::in_range<int32_t>(element_count(shape))) break;
    const Tensor indices = Tensor::empty(DType::U8, shape);
    if (!read_pixels(gif, indices, workers)) break;
    frames.push_back({indices, transparent_index.value_or(NO_TRANSPARENT_COLOR)});
    transparent_index.reset();
  }
  if (frames.empty() && gif->Error != 0) throw_gif_error(gif->Error);
  require(!frames.empty(), "the GIF has no frames");
  return frames;
}

// Paints a frame over what `canvas` holds, clipped to it.
void paint_frame(const Frame& frame, const GifImageDesc& place, const ColorMapObject& palette,
                 uint8_t* canvas, int64_t height, int64_t width, Workers& workers) {
  for (int64_t y = 0; y < std::min<int64_t>(place.Height, height - place.Top); ++y) {
    workers.poll();
    const uint8_t* row = frame.indices.data<uint8_t>() + y * place.Width;
    for (int64_t x = 0; x < std::min<int64_t>(place.Width, width - place.Left); ++x) {
      const int index = row[x];
      if (index == frame.transparent_index) continue;
      if (index >= palette.ColorCount) fail("the GIF has no colour {}", index);
      uint8_t* pixel = canvas + ((place.Top + y) * width + place.Left + x) * 3;
      pixel[0] = palette.Colors[index].Red;
      pixel[1] = palette.Colors[index].Green;
      pixel[2] = palette.Colors[index].Blue;
    }
  }
}

}  // namespace

Tensor decode_gif(std::string_view bytes, bool first_frame_only, Workers& workers) {
  int code = 0;
  const auto close = [](GifFileType* file) { DGifCloseFile(file, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, read_gif_bytes, &code));
  if (!gif) throw_gif_error(code);
  const std::vector<Frame> frames = read_frames(gif.get(), workers);
  // As in TensorFlow, the largest frame sets the size, whatever the screen's.
  int64_t height = 0;
  int64_t width = 0;
  for (const Frame& frame : frames) {
    height = std::max(height, frame.indices.dim(0));
    width = std::max(width, frame.indices.dim(1));
  }
  const int64_t count = first_frame_only ? 1 : std::ssize(frames);
  const int64_t size = height * width * 3;
  Tensor result = Tensor::zeros(DType::U8, {count, height, width, 3});
  for (int64_t number = 0; number < count; ++number) {
    if (number > 0) copy_elements(result, number * size, result, (number - 1) * size, size);
    const GifImageDesc& place = gif->SavedImages[number].ImageDesc;
    const ColorMapObject* palette = place.ColorMap != nullptr ? place.ColorMap : gif->SColorMap;
    require(palette != nullptr, "frame {} of the GIF has no colours", number);
    paint_frame(frames[number], place, *palette, result.data<uint8_t>() + number * size, height,
                width, workers);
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
