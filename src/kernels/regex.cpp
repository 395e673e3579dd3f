// Loads RE2 where it cannot meet TensorFlow's copy.
//
// TensorFlow exports another release of RE2 to the whole process, and its functions would stand in
// for those of a shared RE2 that was linked in the usual way. Debian's static RE2 is not
// position-independent, so it cannot be hidden inside libheadrace.so as LLVM is. Hence a small
// module links RE2, and is opened with RTLD_DEEPBIND, so that it and RE2 prefer their own symbols,
// and with RTLD_LOCAL, so that nothing else sees them.

#include "kernels/regex.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace headrace::kernels {
namespace {

using NewRegex = decltype(&headrace_new_regex);

// NOLINTNEXTLINE(*-avoid-non-const-global-variables)
std::atomic<NewRegex> loaded_entry{nullptr};

/// The module lies beside the file that holds this code.
std::string module_path() {
  Dl_info self{};
  HR_ASSERT(dladdr(&loaded_entry, &self) != 0);
  std::error_code ignored;
  return std::filesystem::absolute(self.dli_fname, ignored).replace_filename("headrace_re2.so");
}

// Found as the library loads, since its path may be relative to a folder that the program leaves.
const std::string kModulePath = module_path();  // NOLINT(cert-err58-cpp)

NewRegex load_entry() {
  // A sanitiser ends any process that asks for RTLD_DEEPBIND.
  const bool is_sanitised = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
  void* module =
      dlopen(kModulePath.c_str(), RTLD_NOW | RTLD_LOCAL | (is_sanitised ? 0 : RTLD_DEEPBIND));
  void* entry = module != nullptr ? dlsym(module, "headrace_new_regex") : nullptr;
  if (entry == nullptr) {
    fail(ErrorCode::Unimplemented, "regular expressions need RE2, which could not be loaded: {}",
         dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps the text for each thread.
  }
  return reinterpret_cast<NewRegex>(entry);
}

}  // namespace

std::shared_ptr<const Regex> compile_regex(std::string_view pattern) {
  // Threads that race here all open the same module, and no lock is left held across a fork.
  if (loaded_entry.load() == nullptr) loaded_entry.store(load_entry());
  std::shared_ptr<const Regex> regex(loaded_entry.load()(pattern));
  require(regex->error().empty(), "invalid pattern {}: {}", in_quotes(pattern), regex->error());
  return regex;
}

}  // namespace headrace::kernels
