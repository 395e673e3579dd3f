#include "platform/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

namespace headrace::platform {
namespace {

const std::filesystem::path& own_folder() {
  static const auto* const folder = [] {
    static constexpr char kInThisLibrary = 0;
    Dl_info self{};
    const char* path = dladdr(&kInThisLibrary, &self) != 0 ? self.dli_fname : "";
    std::error_code ignored;
    return new std::filesystem::path(std::filesystem::absolute(path, ignored).parent_path());
  }();
  return *folder;
}

// The library's path may be relative to a folder that the program later leaves.
[[gnu::constructor]] void find_own_folder() { own_folder(); }

}  // namespace

SharedLibrary SharedLibrary::if_loaded(const std::string& path) {
  return SharedLibrary(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
}

SharedLibrary SharedLibrary::isolated(const std::string& path) {
  // A sanitiser ends any process that asks for RTLD_DEEPBIND.
  const bool is_sanitised = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  return SharedLibrary(
      dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | (is_sanitised ? 0 : RTLD_DEEPBIND)));
}

void* SharedLibrary::address_of(const char* name) const {
  return handle_ != nullptr ? dlsym(handle_, name) : nullptr;
}

std::string SharedLibrary::last_error() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
  const char* text = dlerror();
  return text != nullptr ? text : "";
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

std::string beside_this_library(const std::string& name) { return own_folder() / name; }

}  // namespace headrace::platform
