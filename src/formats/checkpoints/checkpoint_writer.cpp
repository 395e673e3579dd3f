// Writes checkpoints. The messages are those of TensorFlow's tensor_bundle.proto.

#include <filesystem>

#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/checkpoints/checkpoint.h"
#include "formats/checkpoints/checkpoint_files.h"
#include "formats/checkpoints/crc32c.h"
#include "formats/checkpoints/slice.h"
#include "formats/checkpoints/table.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

// Returns the CRC that the entry holds, which for strings is not that of the bytes written.
uint32_t write_elements(OutputFile& file, const Tensor& tensor) {
  if (is_plain(tensor.dtype())) {
    const std::string_view bytes(static_cast<const char*>(tensor.raw()), tensor.bytes());
    file.write(bytes);
    return crc32c(bytes);
  }
  std::string varints;
  std::string lengths;
  for (const std::string& text : tensor.values<std::string>()) {
    require(text.size() <= UINT32_MAX, "cannot save a string of more than 4 GiB");
    append_varint(varints, text.size());
    append_fixed32(lengths, static_cast<uint32_t>(text.size()));
  }
  std::string check;
  append_fixed32(check, masked(crc32c(lengths)));
  file.write(varints);
  file.write(check);
  uint32_t crc = crc32c(check, crc32c(lengths));
  for (const std::string& text : tensor.values<std::string>()) {
    file.write(text);
    crc = crc32c(text, crc);
  }
  return crc;
}

CheckpointEntry store(OutputFile& file, const Tensor& tensor) {
  CheckpointEntry entry{.type = DataType::of(tensor.dtype()), .shape = tensor.shape()};
  entry.offset = static_cast<int64_t>(file.size());
  entry.crc = masked(write_elements(file, tensor));
  entry.size = static_cast<int64_t>(file.size()) - entry.offset;
  return entry;
}

Writer slice_message(const Slice& slice) {
  Writer out;
  for (const Slice::Extent& extent : slice.extents) {
    Writer fields;
    if (extent.start != 0) fields.add_integer(1, extent.start);
    if (extent.length != -1) fields.add_integer(2, extent.length);
    out.add_message(1, std::move(fields));
  }
  return out;
}

std::string entry_bytes(const CheckpointEntry& entry) {
  Writer out;
  out.add_integer(1, entry.type.code);
  out.add_message(2, shape_message(entry.shape));
  if (entry.offset != 0) out.add_integer(4, entry.offset);
  if (entry.size != 0) out.add_integer(5, entry.size);
  if (entry.slices.empty()) out.add_fixed32(6, entry.crc);
  for (const Slice& slice : entry.slices) out.add_message(7, slice_message(slice));
  return out.str();
}

std::string header_bytes(int shards) {
  Writer version;
  version.add_integer(1, 1);
  Writer header;
  header.add_integer(1, shards);
  header.add_message(3, std::move(version));
  return header.str();
}

void add_item(std::map<std::string, CheckpointEntry>& entries, OutputFile& data,
              const CheckpointItem& item) {
  const DType dtype = item.tensor.dtype();
  require(item.tensor.defined(), "it has no value");
  require(is_plain(dtype) || dtype == DType::String, "a checkpoint cannot hold a {}", dtype);
  require(!item.key.empty() && item.key[0] != '\0', "that is not a valid key");
  std::string key = item.key;
  if (!item.slice_spec.empty()) {
    const SliceSpec spec = parse_slice_spec(item.slice_spec);
    require(spec.shape() == item.tensor.shape(), "it has shape {}, but its slice has shape {}",
            item.tensor.shape(), spec.shape());
    if (spec.shape() != spec.full_shape) {
      const DataType type = DataType::of(dtype);
      const auto [whole, is_new] = entries.try_emplace(key, CheckpointEntry{type, spec.full_shape});
      CheckpointEntry& entry = whole->second;
      require(is_new || (!entry.slices.empty() && entry.type.code == type.code &&
                         entry.shape == spec.full_shape),
              "its pieces disagree on its shape or type");
      entry.slices.push_back(spec.slice);
      key = slice_key(key, spec.slice);
    }
  }
  require(entries.try_emplace(key, store(data, item.tensor)).second, "it is given twice");
}

}  // namespace

void write_checkpoint(const std::string& prefix, const std::vector<CheckpointItem>& items) {
  require(!prefix.empty() && !prefix.ends_with('/'),
          "a checkpoint's prefix is a folder and a name, such as \"out/model\", not {}",
          in_quotes(prefix));
  make_folders(std::filesystem::path(prefix).parent_path());
  OutputFile data(shard_path(prefix, 0, 1));
  std::map<std::string, CheckpointEntry> entries;
  for (const CheckpointItem& item : items) {
    try {
      add_item(entries, data, item);
    } catch (const Error& error) {
      fail(error.code(), "cannot save {}: {}", in_quotes(item.key), error.what());
    }
  }
  Table table;
  for (const auto& [key, entry] : entries) table[key] = entry_bytes(entry);
  replace_checkpoint(prefix, data, [&](int shards) {
    table[""] = header_bytes(shards);
    return serialize_table(table);
  });
}

}  // namespace headrace::formats
