#pragma once

#include <string_view>

namespace headrace::serve {

/// Writes one line to standard error, with the time. Control characters are escaped, so no name can
/// forge a line.
void log_line(std::string_view message);

}  // namespace headrace::serve
