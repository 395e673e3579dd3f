#include "codegen/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "codegen/structure.h"

namespace headrace::codegen {
namespace {

// A file is a Header, the key and the object.
struct Header {
  uint64_t checksum;  ///< Of the key and the object.
  uint64_t key_bytes;
};

constexpr std::string_view kSuffix = ".hrk";
constexpr int64_t kLargestFile = 64 << 20;
constexpr int64_t kBlockBytes = 4096;
constexpr time_t kSecondsBetweenTouches = 3600;
/// The folder is measured, on average, each time that this fraction of its limit has been written.
constexpr int64_t kTrimsPerLimit = 32;

int64_t size_on_disk(int64_t bytes) { return (bytes / kBlockBytes + 1) * kBlockBytes; }

std::string read_own_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  std::string bytes;
  struct stat status{};
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= kLargestFile &&
      (status.st_uid == geteuid() || status.st_uid == 0) &&
      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
    bytes.resize(status.st_size);
    if (read(file, bytes.data(), bytes.size()) != status.st_size) bytes.clear();
    if (std::time(nullptr) - status.st_mtime > kSecondsBetweenTouches) futimens(file, nullptr);
  }
  close(file);
  return bytes;
}

}  // namespace

DiskCache::DiskCache(std::string folder, int64_t limit_bytes)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes) {
  std::error_code error;
  if (!folder_.empty()) folder_ = std::filesystem::absolute(folder_, error);
}

std::string DiskCache::path_of(std::string_view key) const {
  return fmt::format("{}/{:016x}{}", folder_, hash_bytes(key), kSuffix);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string bytes = read_own_file(path_of(key));
  Header header{};
  if (bytes.size() < sizeof(header)) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof(header));
  const std::string_view body = std::string_view(bytes).substr(sizeof(header));
  if (header.key_bytes != key.size() || !body.starts_with(key)) return std::nullopt;
  if (header.checksum != hash_bytes(body)) return std::nullopt;
  return std::string(body.substr(key.size()));
}

void DiskCache::insert(std::string_view key, std::string_view object) {
  if (folder_.empty()) return;
  std::string bytes(sizeof(Header), '\0');
  bytes.append(key).append(object);
  const Header header{hash_bytes(std::string_view(bytes).substr(sizeof(Header))), key.size()};
  std::memcpy(bytes.data(), &header, sizeof(header));

  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  const std::string path = path_of(key);
  const std::string temporary = fmt::format("{}.{}-{}{}", path, getpid(), serial_++, kSuffix);
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (file < 0) return;
  const bool complete = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(file) != 0 || !complete || std::rename(temporary.c_str(), path.c_str()) != 0) {
    unlink(temporary.c_str());
    return;
  }
  // The checksum serves as a die, so that short-lived processes trim too, but few of them.
  const auto period = static_cast<uint64_t>(limit_bytes_ / kTrimsPerLimit + 1);
  if (header.checksum % period < size_on_disk(std::ssize(bytes))) trim();
}

void DiskCache::trim() const {
  std::vector<std::tuple<time_t, int64_t, int64_t, std::string>> files;
  int64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error), end; !error && it != end;
       it.increment(error)) {
    const std::string& path = it->path().native();
    struct stat status{};
    if (!path.ends_with(kSuffix) || lstat(path.c_str(), &status) != 0) continue;
    const int64_t bytes = size_on_disk(status.st_size);
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, bytes, path);
    total += bytes;
  }
  if (total <= limit_bytes_) return;
  std::sort(files.begin(), files.end());
  for (const auto& [seconds, nanoseconds, bytes, path] : files) {
    if (total <= limit_bytes_ / 4 * 3) break;
    if (unlink(path.c_str()) == 0) total -= bytes;
  }
}

}  // namespace headrace::codegen
