// Reads checkpoints. The messages are those of TensorFlow's tensor_bundle.proto.

#include "formats/checkpoints/checkpoint.h"

#include <algorithm>

#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/checkpoints/crc32c.h"
#include "formats/checkpoints/slice.h"
#include "formats/checkpoints/table.h"
#include "formats/models/foreign_file.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

// A thread reads a huge page at a time, in steps that are still in its cache when it checks them.
constexpr int64_t kTaskSize = int64_t{2} << 20;
constexpr int64_t kStepSize = int64_t{128} << 10;
constexpr double kCyclesPerByte = 0.5;
constexpr size_t kMaxPieces = 10000;

int read_shard_count(Reader header) {
  int shards = 0;
  while (header.next()) {
    if (header.field() == 1) shards = header.small_integer();
    if (header.field() == 2 && header.integer() != 0) {
      fail(ErrorCode::Unimplemented,
           "it comes from a big-endian machine; load and save it with TensorFlow on this one");
    }
  }
  return shards;
}

Slice read_slice(Reader in) {
  Slice slice;
  while (in.next()) {
    if (in.field() != 1) continue;
    Slice::Extent& extent = slice.extents.emplace_back();
    for (Reader fields = in.message(); fields.next();) {
      if (fields.field() == 1) extent.start = fields.integer();
      if (fields.field() == 2) extent.length = fields.integer();
    }
  }
  return slice;
}

CheckpointEntry read_checkpoint_entry(Reader in) {
  CheckpointEntry entry;
  while (in.next()) {
    switch (in.field()) {
      case 1: entry.type = {in.small_integer()}; break;
      case 2: entry.shape = read_shape(in.message()).value_or(Shape{}); break;
      case 3: entry.shard = in.small_integer(); break;
      case 4: entry.offset = in.integer(); break;
      case 5: entry.size = in.integer(); break;
      case 6: entry.crc = in.fixed32(); break;
      case 7: entry.slices.push_back(read_slice(in.message())); break;
      default: break;
    }
  }
  element_count(entry.shape);
  if (entry.offset < 0 || entry.size < 0) damaged("an entry has a negative offset or size");
  if (entry.slices.size() > kMaxPieces) {
    damaged("a variable has more pieces than the limit of {}", kMaxPieces);
  }
  return entry;
}

DType readable_dtype(const CheckpointEntry& entry) {
  const std::optional<DType> dtype = entry.type.dtype();
  if (!dtype || !(is_plain(*dtype) || *dtype == DType::String)) {
    fail(ErrorCode::Unimplemented, "its type, {}, is not supported", entry.type.name());
  }
  return *dtype;
}

uint32_t read_plain(const InputFile& file, int64_t offset, const Tensor& to, Workers& workers) {
  const auto size = static_cast<int64_t>(to.bytes());
  std::vector<uint32_t> crcs(ceil_div(size, kTaskSize));
  workers.parallel_for(std::ssize(crcs), kTaskSize * kCyclesPerByte,
                       [&](int64_t first, int64_t last) {
                         for (int64_t at = first * kTaskSize; at < std::min(last * kTaskSize, size);
                              at += kStepSize) {
                           char* start = static_cast<char*>(to.raw()) + at;
                           const size_t length = std::min(kStepSize, size - at);
                           file.read(offset + at, start, length);
                           crcs[at / kTaskSize] = crc32c({start, length}, crcs[at / kTaskSize]);
                         }
                       });
  normalize_bools(to);
  uint32_t crc = 0;
  for (int64_t task = 0; task < std::ssize(crcs); ++task) {
    crc = crc32c_joined(crc, crcs[task], std::min(kTaskSize, size - task * kTaskSize));
  }
  return crc;
}

// The lengths as varints, a CRC of the lengths, then the text. Both CRCs take the lengths as
// 32-bit numbers.
uint32_t read_strings(std::string_view bytes, const Tensor& to) {
  std::string lengths;
  for (int64_t i = 0; i < to.size(); ++i) {
    append_fixed32(lengths, static_cast<uint32_t>(take_varint(bytes)));
  }
  const uint32_t crc = crc32c(bytes, crc32c(lengths));
  take_fixed32(bytes);
  std::string_view next_length = lengths;
  for (std::string& text : to.values<std::string>()) {
    text = take_bytes(bytes, take_fixed32(next_length));
  }
  return crc;
}

}  // namespace

struct CheckpointReader::State {
  std::string prefix;
  std::map<std::string, CheckpointEntry, std::less<>> entries;
  std::map<std::string, CheckpointEntry> pieces;
  std::map<int, InputFile> shards;

  /// Checks all that can be checked before any memory is set aside for the tensor.
  void check_stored(const CheckpointEntry& entry) const {
    if (!entry.slices.empty()) damaged("one of its pieces is itself partitioned");
    const DType dtype = readable_dtype(entry);
    const int64_t count = element_count(entry.shape);
    if (dtype == DType::String ? entry.size < count : entry.size != count * size_of(dtype)) {
      damaged("a {} tensor of shape {} cannot take {} bytes", dtype, entry.shape, entry.size);
    }
    shards.at(entry.shard).expect(entry.offset, entry.size);
  }

  Tensor read_stored(const CheckpointEntry& entry, Workers& workers) const {
    check_stored(entry);
    const InputFile& file = shards.at(entry.shard);
    Tensor tensor = Tensor::empty(readable_dtype(entry), entry.shape);
    const uint32_t crc = tensor.dtype() == DType::String
                             ? read_strings(file.read(entry.offset, entry.size), tensor)
                             : read_plain(file, entry.offset, tensor, workers);
    if (masked(crc) != entry.crc) {
      damaged(
          "its bytes in \"{}\" fail their CRC check: the file is damaged, or belongs to "
          "another checkpoint",
          file.path());
    }
    return tensor;
  }

  struct Source {
    const CheckpointEntry* entry;
    Box box;
    Box wanted;
  };

  /// The stored tensors that together hold each element of `wanted` once.
  std::vector<Source> sources(std::string_view key, const CheckpointEntry& entry,
                              const Box& wanted) const {
    std::vector<Source> found;
    int64_t covered = 0;
    const auto consider = [&](const CheckpointEntry& stored, const Box& box) {
      const std::optional<Box> common = intersection(box, wanted);
      if (!common) return;
      if (stored.shape != box.shape || stored.type.code != entry.type.code) {
        damaged("one of its pieces has the wrong shape or type");
      }
      check_stored(stored);
      for (const Source& other : found) {
        if (intersection(other.wanted, *common)) damaged("two of its pieces overlap");
      }
      covered += element_count(common->shape);
      found.push_back({&stored, box, *common});
    };
    if (entry.slices.empty()) consider(entry, {Shape(entry.shape.size()), entry.shape});
    for (const Slice& slice : entry.slices) {
      const auto piece = pieces.find(slice_key(key, slice));
      if (piece == pieces.end()) damaged("one of its pieces is missing from the index");
      consider(piece->second, box_of(slice, entry.shape));
    }
    if (covered != element_count(wanted.shape))
      damaged("its pieces do not cover what is asked for");
    return found;
  }

  Tensor read(std::string_view key, const CheckpointEntry& entry, std::string_view slice_spec,
              Workers& workers) const {
    Box wanted{Shape(entry.shape.size()), entry.shape};
    if (!slice_spec.empty()) {
      const SliceSpec spec = parse_slice_spec(slice_spec);
      require(spec.full_shape == entry.shape, "it has shape {}, but the graph expects {}",
              entry.shape, spec.full_shape);
      wanted = box_of(spec.slice, entry.shape);
    }
    const std::vector<Source> parts = sources(key, entry, wanted);
    if (parts.size() == 1 && parts[0].box == wanted) return read_stored(*parts[0].entry, workers);
    Tensor result = Tensor::empty(readable_dtype(entry), wanted.shape);
    for (const Source& part : parts) {
      copy_box(result, wanted, read_stored(*part.entry, workers), part.box, part.wanted);
    }
    return result;
  }
};

CheckpointReader::CheckpointReader(const std::string& prefix) : state_(std::make_unique<State>()) {
  state_->prefix = prefix;
  const InputFile index(prefix + ".index");
  refuse_lfs_pointer(index);
  int shards = 0;
  std::vector<int> used;
  try {
    for (const auto& [key, value] : parse_table(index.read(0, index.size()))) {
      if (key.empty()) {
        shards = read_shard_count(Reader(value));
        continue;
      }
      CheckpointEntry entry = read_checkpoint_entry(Reader(value));
      if (entry.shard < 0 || entry.shard >= shards) {
        damaged("{} is in shard {} of {}", in_quotes(key), entry.shard, shards);
      }
      if (entry.slices.empty()) used.push_back(entry.shard);
      if (key[0] == '\0') {
        state_->pieces.emplace(key, std::move(entry));
      } else {
        state_->entries.emplace(key, std::move(entry));
      }
    }
  } catch (const Error& error) {
    fail(error.code(), "cannot read the checkpoint index \"{}\": {}", index.path(), error.what());
  }
  for (const int shard : used) {
    const auto [file, is_new] =
        state_->shards.try_emplace(shard, shard_path(prefix, shard, shards));
    if (is_new) refuse_lfs_pointer(file->second);
  }
}

CheckpointReader::~CheckpointReader() = default;

const std::map<std::string, CheckpointEntry, std::less<>>& CheckpointReader::entries() const {
  return state_->entries;
}

const CheckpointEntry& CheckpointReader::entry(std::string_view key) const {
  const auto found = state_->entries.find(key);
  if (found != state_->entries.end()) return found->second;
  std::vector<std::string> keys;
  keys.reserve(state_->entries.size());
  for (const auto& [name, entry] : state_->entries) keys.push_back(name);
  fail(ErrorCode::NotFound, "checkpoint \"{}\" has no tensor {}; it has {}", state_->prefix,
       in_quotes(key), quoted_list(keys));
}

Tensor CheckpointReader::read(std::string_view key, std::string_view slice_spec,
                              Workers* workers) const {
  const CheckpointEntry& found = entry(key);
  Workers alone;
  try {
    return state_->read(key, found, slice_spec, workers != nullptr ? *workers : alone);
  } catch (const Error& error) {
    fail(error.code(), "cannot read {} from checkpoint \"{}\": {}", in_quotes(key), state_->prefix,
         error.what());
  }
}

}  // namespace headrace::formats
