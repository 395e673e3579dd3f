#pragma once

// Reading the small text files of /proc and /sys, for the rest of this folder. What is missing or
// malformed reads as empty, or as zero.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::platform {

/// The file's text, without the newline at its end.
std::string contents(const std::string& path);
/// The parts between separators: at least one, and empty ones included.
std::vector<std::string_view> fields_of(std::string_view text, char separator);
/// The rest of the first line that starts with `key`.
std::string_view line_after(std::string_view text, std::string_view key);
/// The number that `text` starts with, after any white space.
int64_t leading_number(std::string_view text);

}  // namespace headrace::platform
