#include "codegen/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>

#include "base/error.h"
#include "codegen/codegen.h"
#include "platform/processor.h"

namespace headrace::codegen {
namespace {

/// The size of a core's data cache, or `otherwise` if the system does not say.
int64_t cache_bytes(int level, int64_t otherwise) {
  const int64_t bytes = platform::data_cache_bytes(level);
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
  static const std::string signature = fmt::format("aarch64-{:x}", platform::arm_main_id());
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
