#pragma once

#include <string>

namespace headrace {

/// HEADRACE_CACHE_DIR, or else "headrace" in XDG_CACHE_HOME or ~/.cache. Empty if the first is
/// "off", or if there is no home.
std::string default_cache_folder();

}  // namespace headrace
