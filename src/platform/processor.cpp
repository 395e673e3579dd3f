#include "platform/processor.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "platform/kernel_files.h"

namespace headrace::platform {
namespace {

std::string about_cpus(const std::string& file) {
  return contents("/sys/devices/system/cpu/" + file);
}

}  // namespace

std::string processor_name() {
  // The file is slow to read to its end on a large machine.
  std::ifstream file(kProcessorNameSource);
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "";
}

int64_t data_cache_bytes(int level) {
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  const int64_t bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  for (int i = 0; i < 4; ++i) {
    const std::string cache = "cpu0/cache/index" + std::to_string(i);
    if (leading_number(about_cpus(cache + "/level")) == level &&
        about_cpus(cache + "/type") != "Instruction") {
      return leading_number(about_cpus(cache + "/size")) << 10;
    }
  }
  return 0;
}

bool cores_may_be_shared() { return about_cpus("smt/active") != "0"; }

#if defined(__aarch64__)

bool has_arm_dot_products() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

uint64_t arm_main_id() {
  // The first core's, so that the answer does not depend on where a thread happens to run.
  const std::string listed = about_cpus("cpu0/regs/identification/midr_el1");
  uint64_t id = std::strtoull(listed.c_str(), nullptr, 16);
  // A sandbox may have no /sys. The kernel then answers for the privileged register.
  if (id == 0 && (getauxval(AT_HWCAP) & HWCAP_CPUID) != 0)
    asm volatile("mrs %0, midr_el1" : "=r"(id));
  return id;
}

#endif

}  // namespace headrace::platform
