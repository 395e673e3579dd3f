#include "serve/codecs/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>
#include <new>

#include "base/error.h"

namespace headrace::serve {

std::string inflated(std::string_view bytes, const std::function<void(int64_t)>& grow) {
  constexpr int kEitherFormat = MAX_WBITS + 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
                  .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, kEitherFormat) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string plain;
  std::array<char, 1 << 16> piece;  // NOLINT(*-member-init)
  while (true) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    require(result == Z_OK || result == Z_STREAM_END,
            "the request says that it is compressed, but is not gzip, or is cut short");
    const size_t size = piece.size() - stream.avail_out;
    grow(static_cast<int64_t>(size));
    plain.append(piece.data(), size);
    if (result != Z_STREAM_END) continue;
    if (stream.avail_in == 0) return plain;
    inflateReset(&stream);  // One gzip file may follow another.
  }
}

}  // namespace headrace::serve
