#pragma once

// Files, with errors that name the path and the cause.

#include <cstdint>
#include <memory>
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

class TemporaryPath;

/// A file that appears whole or not at all. It has no name until `commit`, so nothing is left of it
/// however the process ends. On a file system that has no such files it has a temporary name, and
/// is removed if it is destroyed first. A device or a pipe, such as /dev/stdout, is written
/// directly.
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
  /// Passes the buffered bytes to the system, and throws if there is no room for them.
  void flush();
  /// Replaces another file by what has been written. Nothing more may be written afterwards, and
  /// that file must stay until `commit`, since a file that has lost its last name can get no other.
  void duplicate_as(const std::string& path);
  void commit();

  /// Removes `path` if it is a temporary name whose writer was killed.
  static void remove_if_abandoned(const std::string& path);

 private:
  void open_named();
  /// Gives the file one more name, a temporary one beside `path`. Null if the system refuses.
  std::unique_ptr<TemporaryPath> link_beside(const std::string& path) const;
  /// A path by which the file can be opened or linked before `commit`.
  std::string present_path() const;
  void write_through(std::string_view bytes);

  std::string path_;
  std::string target_;  ///< Empty for a device or a pipe.
  std::unique_ptr<TemporaryPath> temporary_;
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
