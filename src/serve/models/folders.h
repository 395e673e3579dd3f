#pragma once

// A model's versions on the disk.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

namespace headrace::serve {

/// Folders by version, from the highest down.
using VersionFolders = std::map<int64_t, std::string, std::greater<>>;

/// The subfolders whose names are numbers. A folder that is itself a SavedModel is version 1, and
/// so is a file, such as an archive. None if the folder cannot be read, which may pass.
std::optional<VersionFolders> list_versions(const std::string& base_path);

struct Fingerprint {
  /// It changes when any file of the SavedModel does.
  size_t hash = 0;
  /// Whether a file changed in the last second, so that more may be on their way.
  bool is_fresh = false;
};
Fingerprint fingerprint_of(const std::string& folder);
/// The size of all that a SavedModel's `assets` hold.
int64_t asset_bytes_of(const std::string& folder);

}  // namespace headrace::serve
