#pragma once

#include <string>
#include <string_view>

namespace headrace {

std::string to_base64(std::string_view bytes);
/// Takes the standard and the URL-safe alphabet, with or without padding. Throws on anything else.
std::string from_base64(std::string_view text);

}  // namespace headrace
