#include "base/cache_folder.h"

#include <cstdlib>

namespace headrace {

std::string default_cache_folder() {
  const auto variable = [](const char* name) -> std::string {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  };
  if (std::string chosen = variable("HEADRACE_CACHE_DIR"); !chosen.empty()) {
    return chosen == "off" ? "" : chosen;
  }
  if (std::string base = variable("XDG_CACHE_HOME"); base.starts_with('/'))
    return base + "/headrace";
  const std::string home = variable("HOME");
  return home.starts_with('/') ? home + "/.cache/headrace" : "";
}

}  // namespace headrace
