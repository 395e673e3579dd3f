#pragma once

// Files that people mistake for TensorFlow models, and what to do about each.

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace headrace::formats {

/// Whether these bytes start the stub that Git leaves in place of a large file.
bool is_lfs_pointer(std::string_view head);
inline constexpr std::string_view kLfsPointer =
    "a Git LFS pointer, not the file itself. Run `git lfs install && git lfs pull` in its "
    "repository, or download the real file";
/// Throws if the file is such a stub.
void refuse_lfs_pointer(const InputFile& file);

/// What the file is and how to get a model from it, as words that follow "PATH is". No value if
/// its bytes are of no format that is known to be something else.
std::optional<std::string> describe_foreign(const InputFile& file);

}  // namespace headrace::formats
