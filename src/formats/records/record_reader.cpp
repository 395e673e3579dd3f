#include "formats/records/record_reader.h"

#include <zlib.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/checkpoints/crc32c.h"

namespace headrace::formats {
namespace {

constexpr size_t kPieceBytes = size_t{256} << 10;
constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
/// Added to the window's bits, this makes zlib expect gzip's header.
constexpr int kGzipBits = 16;

template <class T>
T number_in(std::string_view bytes) {
  T number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(T));
  return number;
}

}  // namespace

struct RecordReader::Inflater {
  explicit Inflater(bool is_gzip) : is_gzip(is_gzip) {
    if (inflateInit2(&stream, MAX_WBITS + (is_gzip ? kGzipBits : 0)) != Z_OK)
      throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  std::string input;
  bool is_gzip;
  bool has_ended = false;
};

std::optional<Compression> compression_named(std::string_view name) {
  if (name.empty()) return Compression::None;
  if (name == "ZLIB") return Compression::Zlib;
  if (name == "GZIP") return Compression::Gzip;
  return std::nullopt;
}

RecordReader::RecordReader(std::string path, Compression compression) : file_(std::move(path)) {
  if (compression != Compression::None) {
    inflater_ = std::make_unique<Inflater>(compression == Compression::Gzip);
  }
}

RecordReader::~RecordReader() = default;

bool RecordReader::next(std::string& record) {
  std::string frame;
  if (!read(kLengthBytes + kChecksumBytes, frame)) return false;
  const std::string_view header = frame;
  expect_checksum(header.substr(0, kLengthBytes), header.substr(kLengthBytes), offset_);
  if (!read(number_in<uint64_t>(header), record) || !read(kChecksumBytes, frame)) {
    fail(ErrorCode::DataLoss, "truncated record at {} in the file {}", offset_,
         printable(file_.path()));
  }
  offset_ += kLengthBytes + kChecksumBytes;
  expect_checksum(record, frame, offset_);
  offset_ += record.size() + kChecksumBytes;
  return true;
}

void RecordReader::expect_checksum(std::string_view bytes, std::string_view stored,
                                   uint64_t offset) const {
  if (masked(crc32c(bytes)) == number_in<uint32_t>(stored)) return;
  fail(ErrorCode::DataLoss, "corrupted record at {} in the file {}{}", offset,
       printable(file_.path()), offset == 0 ? " (Is this even a TFRecord file?)" : "");
}

// The string grows as bytes arrive, so a false length reserves no more than the file's size.
bool RecordReader::read(uint64_t count, std::string& to) {
  to.clear();
  to.reserve(std::min(count, file_.size()));
  while (to.size() < count) {
    if (used_ == buffer_.size() && !refill()) return false;
    const size_t taken = std::min<uint64_t>(count - to.size(), buffer_.size() - used_);
    to.append(buffer_, used_, taken);
    used_ += taken;
  }
  return true;
}

void RecordReader::read_stored(std::string& to) {
  to.resize(std::min<uint64_t>(kPieceBytes, file_.size() - stored_offset_));
  file_.read(stored_offset_, to.data(), to.size());
  stored_offset_ += to.size();
}

bool RecordReader::refill() {
  used_ = 0;
  if (!inflater_) {
    read_stored(buffer_);
    return !buffer_.empty();
  }
  z_stream& stream = inflater_->stream;
  buffer_.resize(kPieceBytes);
  stream.next_out = reinterpret_cast<Bytef*>(buffer_.data());
  stream.avail_out = kPieceBytes;
  while (stream.avail_out == kPieceBytes && !inflater_->has_ended) {
    if (stream.avail_in == 0) {
      read_stored(inflater_->input);
      stream.next_in = reinterpret_cast<Bytef*>(inflater_->input.data());
      stream.avail_in = inflater_->input.size();
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_STREAM_END && inflater_->is_gzip) {
      inflateReset(&stream);  // Another gzip file may follow.
    } else if (status == Z_STREAM_END || status == Z_BUF_ERROR) {
      inflater_->has_ended = true;
    } else if (status != Z_OK) {
      fail(ErrorCode::DataLoss, "inflate() failed with error {}: {}, in the file {}", status,
           stream.msg != nullptr ? stream.msg : "no reason", printable(file_.path()));
    }
  }
  buffer_.resize(kPieceBytes - stream.avail_out);
  return !buffer_.empty();
}

}  // namespace headrace::formats
