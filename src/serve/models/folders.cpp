#include "serve/models/folders.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <ctime>
#include <filesystem>

#include "formats/tensors/numbers.h"

namespace headrace::serve {
namespace {

namespace fs = std::filesystem;

double seconds_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// Visits a file, or the files in a folder and its subfolders. What cannot be read is left out.
void for_each_file(const fs::path& root,
                   const std::function<void(const fs::path&, const struct stat&)>& visit) {
  const auto look_at = [&](const fs::path& path) {
    struct stat file{};
    if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode)) visit(path, file);
  };
  look_at(root);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error))
    look_at(entry->path());
}

}  // namespace

std::optional<VersionFolders> list_versions(const std::string& base_path) {
  VersionFolders versions;
  bool is_model = false;
  std::error_code error;
  if (fs::is_regular_file(base_path, error)) return VersionFolders{{1, base_path}};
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
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const auto add = [&](const fs::path& path, const struct stat& file) {
    // A sum does not depend on the order of the entries.
    fingerprint.hash += std::hash<std::string>()(
        fmt::format("{} {} {}.{} {}.{}", path.string(), file.st_size, file.st_mtim.tv_sec,
                    file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec));
    fingerprint.is_fresh = fingerprint.is_fresh || seconds_of(now) - seconds_of(file.st_ctim) < 1;
  };
  std::error_code error;
  if (fs::is_regular_file(folder, error)) for_each_file(folder, add);
  for (const char* part : {"saved_model.pb", "saved_model.pbtxt", "variables", "assets",
                           "assets.extra", "batching_params.pbtxt"})
    for_each_file(fs::path(folder) / part, add);
  return fingerprint;
}

int64_t asset_bytes_of(const std::string& folder) {
  int64_t bytes = 0;
  for_each_file(fs::path(folder) / "assets",
                [&](const fs::path& /*path*/, const struct stat& file) { bytes += file.st_size; });
  return bytes;
}

}  // namespace headrace::serve
