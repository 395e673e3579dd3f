#include "serve/models/folders.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <ctime>
#include <filesystem>

#include "formats/tensors/numbers.h"

namespace headrace::serve {

namespace fs = std::filesystem;

std::optional<VersionFolders> list_versions(const std::string& base_path) {
  VersionFolders versions;
  bool is_model = false;
  std::error_code error;
  for (fs::directory_iterator entry(base_path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    is_model = is_model || name == "saved_model.pb" || name == "saved_model.pbtxt";
    const std::optional<uint64_t> number = formats::parse_unsigned(name);
    std::error_code ignored;
    if (!number || *number > INT64_MAX || !entry->is_directory(ignored)) continue;
    // Of "7" and "007", the same one must win at every look.
    std::string& folder = versions[static_cast<int64_t>(*number)];
    folder = std::max(folder, entry->path().string());
  }
  if (error) return std::nullopt;
  if (is_model && versions.empty()) versions[1] = base_path;
  return versions;
}

Fingerprint fingerprint_of(const std::string& folder) {
  Fingerprint fingerprint{std::hash<std::string>()(folder)};
  const auto seconds_of = [](const timespec& time) {
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    struct stat file{};
    if (stat(entry->path().c_str(), &file) != 0) continue;
    // A sum does not depend on the order of the entries.
    fingerprint.hash += std::hash<std::string>()(fmt::format(
        "{} {} {} {}.{} {}.{}", entry->path().string(), file.st_ino, file.st_size,
        file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec));
    fingerprint.is_fresh = fingerprint.is_fresh || seconds_of(now) - seconds_of(file.st_ctim) < 1;
  }
  return fingerprint;
}

}  // namespace headrace::serve
