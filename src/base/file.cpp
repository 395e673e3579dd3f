#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "base/termination.h"
#include "platform/process.h"

namespace headrace {
namespace {

constexpr size_t kBufferSize = size_t{1} << 16;
constexpr size_t kCopySize = size_t{1} << 20;
constexpr std::string_view kTemporaryPrefix = ".headrace-";
constexpr std::string_view kTemporarySuffix = ".tmp";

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

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Processes in different containers may share a folder and an id, so the time is part of the name.
std::string temporary_name_beside(const std::string& path) {
  static std::atomic<unsigned> serial = 0;
  const auto time = std::chrono::steady_clock::now().time_since_epoch().count();
  return folder_of(path) / fmt::format("{}{}-{}-{:x}{}", kTemporaryPrefix, getpid(), serial++, time,
                                       kTemporarySuffix);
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
  descriptor_ = platform::open_unnamed(folder_of(target_).c_str(), O_WRONLY, 0666);
  // A file without a name can be given one only by way of /proc.
  if (descriptor_ >= 0 && access(present_path().c_str(), F_OK) == 0) {
    flock(descriptor_, LOCK_EX);
  } else {
    open_named();
  }
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

void OutputFile::open_named() {
  const TerminationDelay delay;
  while (true) {
    if (descriptor_ >= 0) close(descriptor_);
    std::string name = temporary_name_beside(target_);
    descriptor_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail_to("write", path_, errno);
    if (descriptor_ < 0) continue;
    flock(descriptor_, LOCK_EX);
    // Before it had its lock, the file could be taken for an abandoned one.
    if (access(name.c_str(), F_OK) != 0 && errno == ENOENT) continue;
    temporary_ = std::make_unique<TemporaryPath>(std::move(name));
    return;
  }
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

// A writer keeps its file locked, and the system drops the lock when the writer dies.
void OutputFile::remove_if_abandoned(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  if (!name.starts_with(kTemporaryPrefix) || !name.ends_with(kTemporarySuffix)) return;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return;
  if (flock(file, LOCK_SH | LOCK_NB) == 0) unlink(path.c_str());
  close(file);
}

std::string OutputFile::present_path() const {
  return temporary_ ? temporary_->path() : platform::path_of_descriptor(descriptor_);
}

std::unique_ptr<TemporaryPath> OutputFile::link_beside(const std::string& path) const {
  const std::string source = present_path();
  while (true) {
    std::string name = temporary_name_beside(path);
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      return std::make_unique<TemporaryPath>(std::move(name));
    }
    if (errno != EEXIST) return nullptr;
  }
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

void OutputFile::flush() {
  write_through(buffer_);
  buffer_.clear();
  // A network file system reports failed writes at a close. Closing a copy keeps the file open.
  const int copy = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  if (copy < 0 || close(copy) != 0) fail_to("write", path_, errno);
}

void OutputFile::duplicate_as(const std::string& path) {
  flush();
  const TerminationDelay delay;
  if (std::unique_ptr<TemporaryPath> link = link_beside(path)) {
    if (std::rename(link->path().c_str(), path.c_str()) != 0) fail_to("write", path, errno);
    return;
  }
  // The file system has no hard links, or `path` lies on another.
  const InputFile source(present_path());
  OutputFile copy(path);
  for (uint64_t offset = 0; offset < size_; offset += kCopySize) {
    copy.write(source.read(offset, std::min<uint64_t>(kCopySize, size_ - offset)));
  }
  copy.commit();
}

void OutputFile::commit() {
  flush();
  if (target_.empty()) return;
  const TerminationDelay delay;
  if (!temporary_) temporary_ = link_beside(target_);
  if (!temporary_ || std::rename(temporary_->path().c_str(), target_.c_str()) != 0) {
    fail_to("write", path_, errno);
  }
  temporary_.reset();
  close(std::exchange(descriptor_, -1));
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
