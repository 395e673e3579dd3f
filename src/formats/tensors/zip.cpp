#include "formats/tensors/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <initializer_list>
#include <memory>

#include "base/memory.h"
#include "base/text.h"
#include "formats/proto/wire.h"

namespace headrace::formats {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
constexpr std::string_view kEnd = "PK\x05\x06";
constexpr std::string_view kEnd64 = "PK\x06\x06";
constexpr std::string_view kEnd64Locator = "PK\x06\x07";
constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
// In a 32-bit field, this says that the value is in the 64-bit extension.
constexpr uint64_t kSeeExtension = 0xFFFFFFFF;
constexpr uint64_t kExtensionId = 1;
constexpr uint64_t kVersion = 45;
constexpr uint64_t kUtf8Names = 0x800;
constexpr uint64_t kFirstDayOf1980 = 0x21;

uint64_t take_number(std::string_view& bytes, size_t width) {
  uint64_t value = 0;
  take_bytes(bytes, width).copy(reinterpret_cast<char*>(&value), width);
  return value;
}

struct Number {
  size_t width;
  uint64_t value;
};

void append_numbers(std::string& bytes, std::initializer_list<Number> numbers) {
  for (const Number& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number.value), number.width);
  }
}

// What follows the signature of the record at `offset`.
std::string_view record_at(std::string_view bytes, uint64_t offset, std::string_view signature) {
  take_bytes(bytes, offset);
  if (take_bytes(bytes, signature.size()) != signature) damaged("its zip directory is damaged");
  return bytes;
}

uint32_t crc_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

ZipMember take_member(std::string_view& directory, std::string_view archive) {
  ZipMember member;
  directory = record_at(directory, 0, kDirectoryEntry);
  take_bytes(directory, 4);
  require((take_number(directory, 2) & 1) == 0, "it is encrypted");
  const uint64_t method = take_number(directory, 2);
  require(method == 0 || method == Z_DEFLATED, "it is compressed in a way that NumPy does not use");
  member.is_deflated = method == Z_DEFLATED;
  take_bytes(directory, 4);
  member.crc = take_fixed32(directory);
  uint64_t stored_size = take_number(directory, 4);
  member.size = take_number(directory, 4);
  const uint64_t name_size = take_number(directory, 2);
  const uint64_t extras_size = take_number(directory, 2);
  const uint64_t comment_size = take_number(directory, 2);
  take_bytes(directory, 8);
  uint64_t offset = take_number(directory, 4);
  member.name = take_bytes(directory, name_size);
  for (std::string_view extras = take_bytes(directory, extras_size); extras.size() >= 4;) {
    const uint64_t id = take_number(extras, 2);
    std::string_view extra = take_bytes(extras, take_number(extras, 2));
    for (uint64_t* field : {&member.size, &stored_size, &offset}) {
      if (id == kExtensionId && *field == kSeeExtension) *field = take_number(extra, 8);
    }
  }
  take_bytes(directory, comment_size);

  std::string_view local = record_at(archive, offset, kLocalHeader);
  take_bytes(local, 22);
  const uint64_t local_name_size = take_number(local, 2);
  take_bytes(local, local_name_size + take_number(local, 2));
  member.stored = take_bytes(local, stored_size);
  return member;
}

// The result grows with what really comes out, whatever size the directory claims.
std::string inflated(std::string_view stored, uint64_t size) {
  constexpr size_t kStep = size_t{1} << 18;
  z_stream stream{};
  if (size > memory_limit() / 4 || inflateInit2(&stream, -MAX_WBITS) != Z_OK) {
    fail(ErrorCode::ResourceExhausted, "there is not enough memory to unpack {} bytes", size);
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string bytes;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    if (stream.avail_in == 0) {
      const std::string_view part = take_bytes(stored, std::min(stored.size(), kStep));
      stream.next_in = reinterpret_cast<const Bytef*>(part.data());
      stream.avail_in = part.size();
    }
    const size_t filled = bytes.size();
    stream.avail_out = std::min<uint64_t>(kStep, size - filled + 1);
    bytes.resize(filled + stream.avail_out);
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data() + filled);
    status = inflate(&stream, Z_NO_FLUSH);
    bytes.resize(bytes.size() - stream.avail_out);
    if ((status != Z_OK && status != Z_STREAM_END) || bytes.size() > size) {
      damaged("its compressed bytes are damaged");
    }
  }
  return bytes;
}

}  // namespace

std::string ZipMember::contents() const {
  std::string bytes = is_deflated ? inflated(stored, size) : std::string(stored);
  if (bytes.size() != size || crc_of(bytes) != crc)
    damaged("{} fails its CRC check", in_quotes(name));
  return bytes;
}

bool is_zip(std::string_view bytes) {
  return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd);
}

std::vector<ZipMember> parse_zip(std::string_view bytes) {
  const size_t end = bytes.rfind(kEnd, bytes.size() - kEndSize);
  if (bytes.size() < kEndSize || end == std::string_view::npos) {
    damaged("it has no zip directory at its end; is it truncated?");
  }
  std::string_view record = bytes.substr(end + 12);
  size_t width = 4;
  if (end >= kLocatorSize && bytes.substr(end - kLocatorSize).starts_with(kEnd64Locator)) {
    std::string_view locator = bytes.substr(end - kLocatorSize + 8);
    record = record_at(bytes, take_number(locator, 8), kEnd64);
    take_bytes(record, 36);
    width = 8;
  }
  const uint64_t directory_size = take_number(record, width);
  std::string_view rest = bytes;
  take_bytes(rest, take_number(record, width));
  std::vector<ZipMember> members;
  for (std::string_view directory = take_bytes(rest, directory_size); !directory.empty();) {
    members.push_back(take_member(directory, bytes));
  }
  return members;
}

void ZipWriter::add(std::string_view name, std::string_view contents) {
  require(name.size() <= UINT16_MAX, "the name {} is too long for a zip file", in_quotes(name));
  std::string common;
  append_numbers(common, {{2, kVersion},
                          {2, kUtf8Names},
                          {2, 0},
                          {2, 0},
                          {2, kFirstDayOf1980},
                          {4, crc_of(contents)},
                          {4, kSeeExtension},
                          {4, kSeeExtension},
                          {2, name.size()}});
  directory_ += kDirectoryEntry;
  append_numbers(directory_, {{2, kVersion}});
  directory_ += common;
  append_numbers(directory_, {{2, 28}, {2, 0}, {8, 0}, {4, kSeeExtension}});
  directory_ += name;
  append_numbers(
      directory_,
      {{2, kExtensionId}, {2, 24}, {8, contents.size()}, {8, contents.size()}, {8, bytes_.size()}});
  bytes_ += kLocalHeader;
  bytes_ += common;
  append_numbers(bytes_, {{2, 20}});
  bytes_ += name;
  append_numbers(bytes_, {{2, kExtensionId}, {2, 16}, {8, contents.size()}, {8, contents.size()}});
  bytes_ += contents;
  ++count_;
}

std::string ZipWriter::finish() {
  const uint64_t start = bytes_.size();
  bytes_ += directory_;
  const uint64_t end = bytes_.size();
  // NumPy knows an empty archive by the plain end record at its start.
  if (count_ > 0) {
    bytes_ += kEnd64;
    append_numbers(bytes_, {{8, 44},
                            {2, kVersion},
                            {2, kVersion},
                            {8, 0},
                            {8, count_},
                            {8, count_},
                            {8, directory_.size()},
                            {8, start}});
    bytes_ += kEnd64Locator;
    append_numbers(bytes_, {{4, 0}, {8, end}, {4, 1}});
  }
  const uint64_t count = std::min<uint64_t>(count_, UINT16_MAX);
  bytes_ += kEnd;
  append_numbers(bytes_, {{4, 0},
                          {2, count},
                          {2, count},
                          {4, std::min<uint64_t>(directory_.size(), kSeeExtension)},
                          {4, std::min(start, kSeeExtension)},
                          {2, 0}});
  return std::move(bytes_);
}

}  // namespace headrace::formats
