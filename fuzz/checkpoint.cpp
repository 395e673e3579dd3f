// A checkpoint, as the length of its index in four bytes, the index, and its one shard.

#include "formats/checkpoints/checkpoint.h"

#include "base/file.h"
#include "formats/checkpoints/crc32c.h"
#include "formats/proto/wire.h"
#include "target.h"

namespace headrace {
namespace {

constexpr size_t kFooterSize = 48;
constexpr size_t kTrailerSize = 5;

void mend_block(std::string& index, uint64_t offset, uint64_t size) {
  if (offset > index.size() || size > index.size() || offset + size + kTrailerSize > index.size())
    return;
  std::string crc;
  formats::append_fixed32(crc, formats::masked(formats::crc32c(index.substr(offset, size + 1))));
  index.replace(offset + size + 1, crc.size(), crc);
}

// No change would get past the CRCs by chance. A small index has one block before the two that the
// footer names.
void mend_crcs(std::string& index) {
  if (index.size() < kFooterSize) return;
  const std::string tail = index.substr(index.size() - kFooterSize);
  std::string_view footer = tail;
  mend_block(index, 0, formats::take_varint(footer) - kTrailerSize);
  formats::take_varint(footer);
  const uint64_t offset = formats::take_varint(footer);
  mend_block(index, offset, formats::take_varint(footer));
}

}  // namespace

void fuzz(std::string_view bytes) {
  const uint32_t index_size = formats::take_fixed32(bytes);
  std::string index(formats::take_bytes(bytes, index_size));
  mend_crcs(index);
  const std::string prefix = scratch_path("checkpoint");
  write_file(prefix + ".index", index);
  write_file(prefix + ".data-00000-of-00001", bytes);
  const formats::CheckpointReader reader(prefix);
  for (const auto& [key, entry] : reader.entries()) {
    may_refuse([&] { HR_ASSERT(reader.read(key).shape() == entry.shape); });
    std::string shape;
    std::string slice;
    for (const int64_t extent : entry.shape) {
      shape += fmt::format("{} ", extent);
      slice += fmt::format("{}{},{}", slice.empty() ? "" : ":", extent / 3, extent / 2);
    }
    may_refuse([&] { reader.read(key, shape + slice); });
    may_refuse([&] { formats::parse_slice_spec(key); });
  }
}

}  // namespace headrace
