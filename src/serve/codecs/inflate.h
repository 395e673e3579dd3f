#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace headrace::serve {

/// Unpacks gzip's or zlib's format. Throws InvalidArgument if the bytes are damaged. `grow` is told
/// the size of each piece before it is kept, and throws to set a limit.
std::string inflated(std::string_view bytes, const std::function<void(int64_t)>& grow);

}  // namespace headrace::serve
