#pragma once

// Files, with errors that name the path and the cause.

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace {

/// An open regular file. Reads are safe from several threads, and a file that shrinks meanwhile is
/// an error, not a signal as it would be with a mapping.
class InputFile {
 public:
  /// Throws NotFound or PermissionDenied, and refuses folders, pipes and devices.
  explicit InputFile(std::string path);
  InputFile(InputFile&& other) noexcept;
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  /// The size when it was opened.
  uint64_t size() const { return size_; }
  /// Throws DataLoss unless the file holds these bytes.
  void expect(uint64_t offset, uint64_t count) const;
  /// Reads exactly `count` bytes, or throws DataLoss.
  void read(uint64_t offset, void* to, size_t count) const;
  std::string read(uint64_t offset, size_t count) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

/// A file that appears whole or not at all: it has a temporary name until `commit`, and is removed
/// if it is destroyed before that. A device or a pipe, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Small writes are buffered; large ones are not copied.
  void write(std::string_view bytes);
  /// The number of bytes written so far.
  uint64_t size() const { return size_; }
  void commit();

 private:
  void write_through(std::string_view bytes);

  std::string path_;
  std::string target_;
  std::string temporary_;
  std::string buffer_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

/// All of a regular file.
std::string read_file(const std::string& path);
/// The same, but also from a pipe, for which it waits. Only for a path that the user gave.
std::string read_stream(const std::string& path);
/// Replaces `path` by way of an OutputFile.
void write_file(const std::string& path, std::string_view bytes);
/// Creates a folder and its parents, unless they exist.
void make_folders(const std::string& path);

}  // namespace headrace
