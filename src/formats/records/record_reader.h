#pragma once

// A TFRecord file is a row of records: each a length, its checksum, the bytes, and their checksum.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace headrace::formats {

enum class Compression : uint8_t { None, Zlib, Gzip };

/// From TensorFlow's names: "", "ZLIB" and "GZIP".
std::optional<Compression> compression_named(std::string_view name);

class RecordReader {
 public:
  RecordReader(std::string path, Compression compression);
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  ~RecordReader();

  /// False at the end. As in TensorFlow, a file that stops within a record's length or its checksum
  /// just ends there. Any other damage is a DataLoss error that names the file.
  bool next(std::string& record);

 private:
  struct Inflater;

  /// Replaces `to` by the next `count` bytes. False if there are fewer.
  bool read(uint64_t count, std::string& to);
  /// False if nothing more could be put into the buffer.
  bool refill();
  /// The next piece of the file as it is stored, which is empty at its end.
  void read_stored(std::string& to);
  void expect_checksum(std::string_view bytes, std::string_view stored, uint64_t offset) const;

  InputFile file_;
  uint64_t stored_offset_ = 0;
  std::unique_ptr<Inflater> inflater_;
  std::string buffer_;
  size_t used_ = 0;
  uint64_t offset_ = 0;  ///< Where the next record starts, once the file is inflated.
};

}  // namespace headrace::formats
