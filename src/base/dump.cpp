#include "base/dump.h"

#include <atomic>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "base/error.h"
#include "base/file.h"

namespace headrace {

std::string dump_folder() {
  const char* folder = std::getenv("HEADRACE_DUMP");
  if (folder != nullptr && *folder != '\0') return folder;
  const char* flags = std::getenv("XLA_FLAGS");
  if (flags == nullptr) return {};
  constexpr std::string_view kFlag = "--xla_dump_to=";
  const size_t start = std::string_view(flags).rfind(kFlag);
  if (start == std::string_view::npos) return {};
  std::istringstream rest(flags + start + kFlag.size());
  if (std::isspace(rest.peek()) != 0) return {};
  std::string result;
  rest >> std::quoted(result, rest.peek() == '\'' ? '\'' : '"');
  return result;
}

void write_dump(std::string_view name, std::string_view contents) {
  const std::string folder = dump_folder();
  if (folder.empty()) return;
  std::string file(name);
  for (char& c : file) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '.' && c != '-') c = '_';
  }

  try {
    make_folders(folder);
    write_file(folder + "/" + file, contents);
  } catch (const Error& error) {
    static std::atomic<bool> warned = false;
    if (!warned.exchange(true)) fmt::print(stderr, "headrace: no dump: {}\n", error.what());
  }
}

}  // namespace headrace
