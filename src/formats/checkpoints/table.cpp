#include "formats/checkpoints/table.h"

#include <snappy.h>

#include <algorithm>

#include "formats/checkpoints/crc32c.h"
#include "formats/proto/wire.h"

namespace headrace::formats {
namespace {

constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kFooterSize = 48;
constexpr size_t kBlockSize = size_t{1} << 18;
constexpr int kRestartInterval = 16;
constexpr char kSnappy = 1;

class TableParser {
 public:
  // A key shares its start with at most the 15 before it, so real keys take far less than this.
  explicit TableParser(std::string_view file) : file_(file), budget_(256 * file.size()) {}

  /// Takes a block's offset and size from `handle`, and adds its entries to `table`.
  void read_block(std::string_view& handle, Table& table) {
    std::string expanded;
    std::string_view entries = checked_block(handle, expanded);
    if (entries.size() < 4) damaged("a block is too short");
    std::string_view tail = entries.substr(entries.size() - 4);
    const uint64_t restart_bytes = 4 * (uint64_t{take_fixed32(tail)} + 1);
    if (restart_bytes > entries.size()) damaged("a block is too short");
    entries.remove_suffix(restart_bytes);
    std::string key;
    while (!entries.empty()) {
      const uint64_t shared = take_varint(entries);
      const uint64_t added = take_varint(entries);
      const uint64_t value_size = take_varint(entries);
      if (shared > key.size()) damaged("a key refers to more than the key before it");
      key.resize(shared);
      key += take_bytes(entries, added);
      spend(key.size());
      if (!table.empty() && key <= table.rbegin()->first) damaged("its keys are out of order");
      table.emplace_hint(table.end(), key, take_bytes(entries, value_size));
    }
  }

 private:
  void spend(uint64_t bytes) {
    if (bytes > budget_) damaged("it expands far more than a real index does");
    budget_ -= bytes;
  }

  /// A compressed block is expanded into `expanded`.
  std::string_view checked_block(std::string_view& handle, std::string& expanded) {
    std::string_view rest = file_;
    take_bytes(rest, take_varint(handle));
    const std::string_view block = take_bytes(rest, take_varint(handle));
    const std::string_view compression = take_bytes(rest, 1);
    spend(block.size());
    if (masked(crc32c(compression, crc32c(block))) != take_fixed32(rest)) {
      damaged("a block fails its CRC check");
    }
    if (compression[0] == 0) return block;
    size_t size = 0;
    if (compression[0] != kSnappy ||
        !snappy::GetUncompressedLength(block.data(), block.size(), &size)) {
      damaged("a block is compressed in an unknown way");
    }
    spend(size);
    if (!snappy::Uncompress(block.data(), block.size(), &expanded))
      damaged("a block does not decompress");
    return expanded;
  }

  std::string_view file_;
  uint64_t budget_;
};

class BlockBuilder {
 public:
  void add(const std::string& key, std::string_view value) {
    size_t shared = 0;
    if (count_++ % kRestartInterval == 0) {
      restarts_.push_back(static_cast<uint32_t>(bytes_.size()));
    } else {
      shared = std::mismatch(key.begin(), key.end(), last_key_.begin(), last_key_.end()).first -
               key.begin();
    }
    append_varint(bytes_, shared);
    append_varint(bytes_, key.size() - shared);
    append_varint(bytes_, value.size());
    bytes_.append(key, shared);
    bytes_ += value;
    last_key_ = key;
  }

  size_t size() const { return bytes_.size(); }

  /// Appends the block to `file`, starts a new one, and returns the handle.
  std::string finish(std::string& file) {
    if (restarts_.empty()) restarts_.push_back(0);
    for (const uint32_t offset : restarts_) append_fixed32(bytes_, offset);
    append_fixed32(bytes_, static_cast<uint32_t>(restarts_.size()));
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, bytes_.size());
    bytes_ += '\0';  // No compression.
    file += bytes_;
    append_fixed32(file, masked(crc32c(bytes_)));
    *this = {};
    return handle;
  }

 private:
  std::string bytes_;
  std::string last_key_;
  std::vector<uint32_t> restarts_;
  int count_ = 0;
};

}  // namespace

bool has_table_magic(std::string_view tail) { return tail.ends_with(kMagic); }

Table parse_table(std::string_view bytes) {
  if (bytes.size() < kFooterSize || !has_table_magic(bytes)) {
    damaged("it does not end as an index does; is it truncated?");
  }
  // The footer starts with the handle of a block that is always empty.
  std::string_view footer = bytes.substr(bytes.size() - kFooterSize);
  take_varint(footer);
  take_varint(footer);
  TableParser parser(bytes);
  Table blocks;
  parser.read_block(footer, blocks);
  Table table;
  for (const auto& [last_key, value] : blocks) {
    std::string_view handle = value;
    parser.read_block(handle, table);
  }
  return table;
}

std::string serialize_table(const Table& table) {
  std::string file;
  BlockBuilder block;
  BlockBuilder index;
  size_t remaining = table.size();
  for (const auto& [key, value] : table) {
    block.add(key, value);
    if (--remaining == 0 || block.size() >= kBlockSize) index.add(key, block.finish(file));
  }
  std::string footer = block.finish(file);
  footer += index.finish(file);
  footer.resize(kFooterSize - kMagic.size());
  return file + footer + std::string(kMagic);
}

}  // namespace headrace::formats
