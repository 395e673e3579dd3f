#include "serve/log.h"

#include <array>
#include <cstdio>
#include <ctime>
#include <string>

#include "base/text.h"

namespace headrace::serve {

void log_line(std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  gmtime_r(&now, &parts);
  std::array<char, 32> stamp{};
  std::string line(stamp.data(), std::strftime(stamp.data(), stamp.size(), "%FT%TZ", &parts));
  line += " headrace: " + printable(message) + '\n';
  // A server goes on serving if its log is full or closed.
  (void)std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace headrace::serve
