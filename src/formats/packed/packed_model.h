#pragma once

// Models that cannot be read where they lie: those in an archive, and Keras's files.

#include <filesystem>
#include <optional>
#include <string_view>

#include "base/file.h"

namespace headrace::formats {

/// Whether a file that starts with these 512 bytes is an archive or an HDF5 file.
bool may_be_packed(std::string_view head);

/// The path, in the cache, of the model that `file` holds. Nothing if it is no such file. The first
/// call for a file's contents unpacks or exports it.
std::optional<std::filesystem::path> unpacked_model(const InputFile& file);

}  // namespace headrace::formats
