#pragma once

// Files that people mistake for TensorFlow models, and what to do about each.

#include <optional>
#include <string>

#include "base/file.h"

namespace headrace::formats {

/// Throws if the file is the stub that Git leaves in place of a large file.
void refuse_lfs_pointer(const InputFile& file);

/// What the file is and how to get a model from it, as words that follow "PATH is". No value if
/// its bytes are of no format that is known to be something else.
std::optional<std::string> describe_foreign(const InputFile& file);

}  // namespace headrace::formats
