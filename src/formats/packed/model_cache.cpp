// An entry is a folder, named by its source's SHA-256, that holds the folder "model" and a list of
// that folder's files. It is made under another name and then renamed, so it is whole or absent.

#include "formats/packed/model_cache.h"

#include <nettle/sha2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>

#include "base/cache_folder.h"
#include "base/error.h"
#include "base/text.h"

namespace headrace::formats {
namespace {

namespace fs = std::filesystem;
using std::chrono::hours;

/// Raise the number when the same source would give another folder.
constexpr std::string_view kEntryPrefix = "2-";
constexpr std::string_view kScratchPrefix = "headrace-scratch-";
constexpr const char* kModel = "model";
constexpr const char* kListing = "files.txt";
constexpr uint64_t kMostBytes = uint64_t{8} << 30;

/// A new folder that only this user can read. It goes when this does, but not in a forked child.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent) {
    std::error_code ignored;
    fs::create_directories(parent, ignored);
    std::string name = parent / fmt::format("{}XXXXXX", kScratchPrefix);
    if (mkdtemp(name.data()) != nullptr) path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    if (exists() && getpid() == owner_) fs::remove_all(path_, ignored);
  }

  bool exists() const { return !path_.empty(); }
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  pid_t owner_ = getpid();
};

/// Stands in for a cache that is off or cannot be written.
const fs::path& folder_of_this_process() {
  static const ScratchFolder folder(fs::absolute(fs::temp_directory_path()));
  return folder.path();
}

std::string entry_name(const InputFile& source) {
  constexpr uint64_t kBlockBytes = uint64_t{1} << 18;
  sha256_ctx state{};
  sha256_init(&state);
  std::vector<uint8_t> block(kBlockBytes);
  for (uint64_t at = 0; at < source.size(); at += kBlockBytes) {
    const size_t count = std::min(kBlockBytes, source.size() - at);
    source.read(at, block.data(), count);
    sha256_update(&state, count, block.data());
  }
  std::array<uint8_t, SHA256_DIGEST_SIZE> digest{};
  sha256_digest(&state, digest.size(), digest.data());
  std::string name(kEntryPrefix);
  for (const uint8_t byte : digest) name += fmt::format("{:02x}", byte);
  return name;
}

/// Whether nobody but this user and root can have changed the file or the folder.
bool is_trusted(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// The size of everything beneath `folder`, which is 0 for a folder.
std::map<fs::path, uint64_t> sizes_in(const fs::path& folder) {
  std::map<fs::path, uint64_t> sizes;
  std::error_code error;
  for (fs::recursive_directory_iterator item(folder, error), end; !error && item != end;
       item.increment(error)) {
    std::error_code no_size;
    const uint64_t size = item->file_size(no_size);
    sizes[item->path()] = no_size ? 0 : size;
  }
  return sizes;
}

/// A line for each file of an entry's model. Empty if somebody else could have changed one.
std::string listing_of(const fs::path& entry) {
  std::string text = "model\n";
  for (const auto& [path, size] : sizes_in(entry / kModel)) {
    if (!is_trusted(path)) return "";
    text += fmt::format("{} {}\n", size, path.lexically_relative(entry).string());
  }
  return is_trusted(entry) && is_trusted(entry / kModel) ? text : "";
}

/// Whether the entry is there, and no cleaner of old files or full disk has taken a part of it.
bool is_sound(const fs::path& entry) {
  const std::string listing = listing_of(entry);
  try {
    return !listing.empty() && listing == read_file(entry / kListing);
  } catch (const Error&) {
    return false;
  }
}

/// Takes an entry away at once, though removing its files takes time.
void discard(const fs::path& entry) {
  const ScratchFolder bin(entry.parent_path());
  std::error_code ignored;
  if (bin.exists()) fs::rename(entry, bin.path() / "old", ignored);
}

/// Removes what killed processes have left, and the entries that were used longest ago until the
/// rest fit. One that was used in the last hour stays, since a load may be reading it.
void trim(const fs::path& cache) {
  const auto now = fs::file_time_type::clock::now();
  std::set<std::pair<fs::file_time_type, fs::path>, std::greater<>> newest_first;
  std::error_code error;
  for (fs::directory_iterator item(cache, error), end; !error && item != end;
       item.increment(error)) {
    std::error_code ignored;
    newest_first.emplace(item->last_write_time(ignored), item->path());
  }
  uint64_t total = 0;
  for (const auto& [used, path] : newest_first) {
    if (path.filename().string().starts_with(kScratchPrefix)) {
      if (used < now - hours(24)) discard(path);
    } else if (fs::exists(path / kListing, error)) {
      for (const auto& [file, size] : sizes_in(path)) total += size;
      if (total > kMostBytes && used < now - hours(1)) discard(path);
    }
  }
}

/// Others may read the entry only if they may read its source, and nobody else may write to it.
void restrict_access(const fs::path& entry, const InputFile& source) {
  std::error_code ignored;
  const fs::perms writable = fs::perms::group_write | fs::perms::others_write;
  for (const auto& [path, size] : sizes_in(entry))
    fs::permissions(path, writable, fs::perm_options::remove, ignored);
  const auto allows = [&](const fs::path& path, fs::perms right) {
    return (fs::status(path, ignored).permissions() & right) != fs::perms::none;
  };
  const fs::path file = fs::canonical(source.path(), ignored);
  bool is_public = allows(file, fs::perms::others_read);
  for (fs::path above = file; is_public && above.has_relative_path();) {
    above = above.parent_path();
    is_public = allows(above, fs::perms::others_exec);
  }
  fs::permissions(entry, static_cast<fs::perms>(is_public ? 0755 : 0700), ignored);
}

/// The entry's model, or nothing if the entry cannot be put there.
std::optional<fs::path> find_or_make(const fs::path& entry, const InputFile& source,
                                     const MakeFolder& make) {
  std::error_code error;
  if (fs::exists(entry, error) && !is_sound(entry)) discard(entry);
  if (fs::exists(entry, error)) {
    if (!is_sound(entry)) return std::nullopt;
    fs::last_write_time(entry, fs::file_time_type::clock::now(), error);
    return entry / kModel;
  }
  const ScratchFolder scratch(entry.parent_path());
  if (!scratch.exists()) return std::nullopt;
  const fs::path fresh = scratch.path() / "entry";
  make_folders(fresh);
  make_folders(scratch.path() / "work");
  make(fresh / kModel, scratch.path() / "work");
  if (entry_name(InputFile(source.path())) != entry.filename() ||
      entry_name(source) != entry.filename()) {
    fail(ErrorCode::DataLoss, "{} changed while it was being read", in_quotes(source.path()));
  }
  restrict_access(fresh, source);
  write_file(fresh / kListing, listing_of(fresh));
  fs::rename(fresh, entry, error);  // It fails if another process was quicker.
  trim(entry.parent_path());
  return is_sound(entry) ? std::optional(entry / kModel) : std::nullopt;
}

}  // namespace

fs::path cached_folder(const InputFile& source, const MakeFolder& make) {
  const std::string name = entry_name(source);
  try {
    if (const std::string cache = default_cache_folder(); !cache.empty()) {
      if (auto found = find_or_make(fs::absolute(cache) / "models" / name, source, make))
        return *found;
    }
    if (const fs::path& folder = folder_of_this_process(); !folder.empty()) {
      if (auto found = find_or_make(folder / name, source, make)) return *found;
    }
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::FailedPrecondition, "cannot unpack {}: {}", in_quotes(source.path()),
         printable(error.what()));
  }
  fail(
      ErrorCode::PermissionDenied,
      "there is no folder in which to unpack {}; set HEADRACE_CACHE_DIR to one that can be written",
      in_quotes(source.path()));
}

}  // namespace headrace::formats
