#include "platform/kernel_files.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace headrace::platform {

std::string contents(const std::string& path) {
  std::ifstream file(path);
  std::string text;
  std::getline(file, text, '\0');
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::vector<std::string_view> fields_of(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    fields.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return fields;
}

std::string_view line_after(std::string_view text, std::string_view key) {
  for (const std::string_view line : fields_of(text, '\n')) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

int64_t leading_number(std::string_view text) {
  return std::strtoll(std::string(text).c_str(), nullptr, 10);
}

}  // namespace headrace::platform
