#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/memory.h"

namespace headrace {
namespace {

constexpr size_t kBufferSize = size_t{1} << 16;

ErrorCode code_of(int error) {
  switch (error) {
    case ENOENT:
    case ENOTDIR: return ErrorCode::NotFound;
    case EACCES:
    case EPERM:
    case EROFS: return ErrorCode::PermissionDenied;
    case ENOSPC:
    case EDQUOT:
    case EMFILE:
    case ENOMEM: return ErrorCode::ResourceExhausted;
    default: return ErrorCode::FailedPrecondition;
  }
}

[[noreturn]] void fail_to(std::string_view action, const std::string& path, int error) {
  fail(code_of(error), "cannot {} \"{}\": {}", action, path,
       std::generic_category().message(error));
}

// The system would read such a path only as far as the NUL, and so open another file.
void check_path(const std::string& path) {
  require(path.find('\0') == std::string::npos, "a path cannot hold a NUL character");
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  check_path(path_);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_to("read", path_, errno);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("cannot read \"{}\": it is {}", path_,
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::expect(uint64_t offset, uint64_t count) const {
  if (offset <= size_ && count <= size_ - offset) return;
  fail(ErrorCode::DataLoss,
       "\"{}\" is truncated: it has {} bytes, but {} are needed from byte {} on", path_, size_,
       count, offset);
}

void InputFile::read(uint64_t offset, void* to, size_t count) const {
  expect(offset, count);
  auto* next = static_cast<char*>(to);
  while (count > 0) {
    const ssize_t got = pread(descriptor_, next, count, static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_to("read", path_, errno);
    if (got == 0) fail(ErrorCode::DataLoss, "\"{}\" was truncated while it was read", path_);
    next += got;
    offset += got;
    count -= got;
  }
}

std::string InputFile::read(uint64_t offset, size_t count) const {
  expect(offset, count);
  if (count > kBufferSize && count > memory_limit()) fail_to("read", path_, ENOMEM);
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  check_path(path_);
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_to("write", path_, errno);
    return;
  }
  // A symbolic link stays one: what it points to is replaced.
  std::error_code error;
  std::filesystem::path target = std::filesystem::canonical(path_, error);
  if (error) target = path_;
  target_ = target;
  static std::atomic<unsigned> serial = 0;
  while (descriptor_ < 0) {
    temporary_ = target.parent_path() / fmt::format(".headrace-{}-{}.tmp", getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail_to("write", path_, errno);
  }
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() > kBufferSize) {
    write_through(buffer_);
    buffer_.clear();
  }
  if (bytes.size() > kBufferSize) {
    write_through(bytes);
  } else {
    buffer_ += bytes;
  }
}

void OutputFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to("write", path_, errno);
    bytes.remove_prefix(written);
  }
}

void OutputFile::commit() {
  write_through(buffer_);
  buffer_.clear();
  if (close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_, errno);
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("write", path_, errno);
  temporary_.clear();
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

std::string read_stream(const std::string& path) {
  check_path(path);
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) return read_file(path);
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!stream) fail_to("read", path, errno);
  std::string bytes;
  std::string block(kBufferSize, '\0');
  while (const size_t got = std::fread(block.data(), 1, block.size(), stream.get())) {
    // A device may never end.
    if (bytes.size() > memory_limit() / 4) fail_to("read", path, ENOMEM);
    bytes.append(block, 0, got);
  }
  if (std::ferror(stream.get()) != 0) fail_to("read", path, errno);
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folders(const std::string& path) {
  check_path(path);
  if (path.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail_to("create the folder", path, error.value());
}

}  // namespace headrace
