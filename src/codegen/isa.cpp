#include "codegen/isa.h"

#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "codegen/codegen.h"

namespace headrace::codegen {
namespace {

constexpr std::string_view kFirstCpu = "/sys/devices/system/cpu/cpu0";

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// The size of a core's data cache, or `otherwise` if the system does not say.
int64_t cache_bytes(int level, int64_t otherwise) {
  int64_t bytes = 0;
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#endif
  for (int i = 0; i < 4 && bytes <= 0; ++i) {
    const std::string folder = fmt::format("{}/cache/index{}/", kFirstCpu, i);
    if (first_word(folder + "level") != std::to_string(level)) continue;
    if (first_word(folder + "type") == "Instruction") continue;
    bytes = std::strtoll(first_word(folder + "size").c_str(), nullptr, 10) << 10;
  }
  return bytes >= (8 << 10) && bytes <= (64 << 20) ? bytes : otherwise;
}

}  // namespace

#if defined(__x86_64__)

const std::string& cpu_signature() {
  static const std::string signature = [] {
    std::array<unsigned, 4> vendor{};
    std::array<unsigned, 4> model{};
    __get_cpuid(0, vendor.data(), &vendor[1], &vendor[2], &vendor[3]);
    __get_cpuid(1, model.data(), &model[1], &model[2], &model[3]);
    return fmt::format("{:x}-{:x}", vendor[1], model[0]);
  }();
  return signature;
}

#elif defined(__aarch64__)

const std::string& cpu_signature() {
  static const std::string signature =
      first_word(fmt::format("{}/regs/identification/midr_el1", kFirstCpu));
  return signature;
}

#else
#error "headrace generates code for x86-64 and AArch64"
#endif

tile::Target target_of(Isa isa) {
  tile::Target target;
  target.vector_bytes = 16;
  if (isa == Isa::Avx2) target.vector_bytes = 32;
  if (isa == Isa::Avx512) target.vector_bytes = 64;
  target.vector_registers = isa == Isa::Avx512 || isa == Isa::Neon ? 32 : 16;
  target.l1_bytes = cache_bytes(1, target.l1_bytes);
  target.l2_bytes = cache_bytes(2, target.l2_bytes);
  return target;
}

const tile::Target& host_target() {
  static const tile::Target target = [] {
    tile::Target capped = target_of(capped_isa());
    capped.features = isa_choice().features;
    return capped;
  }();
  return target;
}

std::string_view host_isa() { return name_of(capped_isa()); }

}  // namespace headrace::codegen
