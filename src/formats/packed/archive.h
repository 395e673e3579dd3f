#pragma once

// Tar and zip files, read by libarchive. A tar file may be compressed with gzip, bzip2 or xz.

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/file.h"

namespace headrace::formats {

/// Whether these first bytes of a file are those of an archive or of compressed data.
bool starts_archive(std::string_view head);

/// Whether the file is a zip with the entries that Keras writes for a whole model.
bool is_keras_archive(const InputFile& file);

/// The most bytes that a file of this size may unpack to.
uint64_t most_unpacked_bytes(uint64_t packed_bytes);

/// Writes the entries into `folder`, which must be new. Only plain files and folders are made, and
/// only inside it. Throws on any other entry, and on passing a limit.
void unpack_archive(const InputFile& file, const std::filesystem::path& folder);

}  // namespace headrace::formats
