#pragma once

// Keeps the folders that are made from archives and Keras files, under the digest of their source.

#include <filesystem>
#include <functional>

#include "base/file.h"

namespace headrace::formats {

/// Writes the folder `result`, which does not exist yet. `scratch` is an empty folder for other
/// files, and is removed afterwards.
using MakeFolder =
    std::function<void(const std::filesystem::path& result, const std::filesystem::path& scratch)>;

/// The folder that `make` has written for a file with the contents of `source`, now or earlier.
/// Any threads and processes may share the cache. If it is off or cannot be written, the folder
/// lasts until the process ends.
std::filesystem::path cached_folder(const InputFile& source, const MakeFolder& make);

}  // namespace headrace::formats
