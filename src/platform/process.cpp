#include "platform/process.h"

#include <fcntl.h>

#include <filesystem>
#include <fstream>

#include "platform/kernel_files.h"

namespace headrace::platform {

std::string program_path() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

// getrusage would report the parent's peak where that is higher.
int64_t peak_memory() {
  return leading_number(line_after(contents("/proc/self/status"), "VmHWM:")) * 1024;
}

void reset_peak_memory() { std::ofstream("/proc/self/clear_refs") << "5"; }

int open_unnamed(const char* folder, int flags, mode_t mode) {
  return open(folder, O_TMPFILE | O_CLOEXEC | flags, mode);
}

std::string path_of_descriptor(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

}  // namespace headrace::platform
