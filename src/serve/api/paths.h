#pragma once

// The paths of URLs.

#include <string>
#include <string_view>

namespace headrace::serve {

/// Removes `prefix`, which is in lower case, if the path starts with it in any case.
bool take_prefix(std::string_view& path, std::string_view prefix);
/// Removes the text up to the first of `ends`, and gives it percent-decoded.
std::string take_name(std::string_view& path, std::string_view ends);
/// Removes the text up to a slash or a colon. Throws unless it is a version's number.
int64_t take_version(std::string_view& path);

std::string percent_encoded(std::string_view name);

}  // namespace headrace::serve
