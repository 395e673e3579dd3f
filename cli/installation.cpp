#include "cli/installation.h"

#include <fmt/core.h>

#include <cctype>
#include <filesystem>

#include "platform/shared_library.h"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

// Escapes as pkg-config does, so that a Makefile or `eval` takes a path with spaces as one word.
std::string as_word(const fs::path& path) {
  std::string word;
  for (const char letter : path.string()) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = byte >= 0x80 || std::isalnum(byte) != 0 ||
                          std::string_view("/._-+,:=@~").find(letter) != std::string_view::npos;
    if (!is_plain) word += '\\';
    word += letter;
  }
  return word;
}

}  // namespace

std::vector<Setting> build_settings() {
  std::error_code ignored;
  const fs::path libraries = fs::canonical(platform::beside_this_library("."), ignored);
  // A wheel has its headers below the libraries. A prefix has them beside lib, and may keep its
  // libraries in a folder of that, such as lib/x86_64-linux-gnu.
  for (const fs::path& root :
       {libraries, libraries.parent_path(), libraries.parent_path().parent_path()}) {
    if (!fs::exists(root / "include/headrace/model.h", ignored) ||
        !fs::exists(libraries / "pkgconfig/headrace.pc", ignored))
      continue;
    const std::string source = "the folder of libheadrace.so";
    return {
        {"cflags", "-I" + as_word(root / "include"), source},
        {"libs", fmt::format("-L{0} -Wl,-rpath,{0} -ltensorflow -lheadrace", as_word(libraries)),
         source},
        {"libdir", libraries, source},
        {"pkgconfig", libraries / "pkgconfig", source},
        {"cmake", libraries / "cmake/headrace", source}};
  }
  return {};
}

}  // namespace headrace::cli
