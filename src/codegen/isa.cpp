#include "codegen/isa.h"

#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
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

IsaChoice choose_isa() {
  IsaChoice choice{native_isa(), "processor"};
  bool capped = false;
  for (const char* variable : {"HEADRACE_MAX_ISA", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    const std::optional<Isa> cap = parse_isa(value);
    if (!cap) {
      choice.overruled.push_back(
          fmt::format("{}={} is ignored: expected sse2, sse41, avx2, avx512 or neon", variable,
                      in_quotes(value)));
      fmt::print(stderr, "headrace: warning: {}\n", choice.overruled.back());
    } else if (!capped) {
      capped = true;
      choice.source = variable;
      if (can_run(*cap)) {
        choice.isa = *cap;
      } else {
        choice.overruled.push_back(
            fmt::format("{} allows {}, but the processor lacks it", variable, value));
      }
    } else if (*cap != choice.isa) {
      choice.overruled.push_back(
          fmt::format("{} asks for {}, but {} comes first", variable, value, choice.source));
    }
  }
  return choice;
}

}  // namespace

std::string_view name_of(Isa isa) {
  constexpr std::array kNames = {"sse2", "sse41", "avx2", "avx512", "neon"};
  return kNames.at(static_cast<size_t>(isa));
}

std::optional<Isa> parse_isa(std::string_view name) {
  std::string lower(name);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (lower == "sse2") return Isa::Sse2;
  if (lower == "sse41" || lower == "sse4.1" || lower == "avx") return Isa::Sse41;
  if (lower == "avx2" || lower.starts_with("avx2_")) return Isa::Avx2;
  if (lower == "avx512" || lower.starts_with("avx512_") || lower.starts_with("avx10_")) {
    return Isa::Avx512;
  }
  if (lower == "neon" || lower == "advanced_simd" || lower.starts_with("sve_")) return Isa::Neon;
  if (lower == "all" || lower == "default") return native_isa();
  return std::nullopt;
}

#if defined(__x86_64__)

Isa native_isa() {
  static const Isa isa = [] {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    if (!__builtin_cpu_supports("sse4.1")) return Isa::Sse2;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2") ||
        (ecx & bit_F16C) == 0) {
      return Isa::Sse41;
    }
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return wide ? Isa::Avx512 : Isa::Avx2;
  }();
  return isa;
}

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

Isa native_isa() { return Isa::Neon; }

const std::string& cpu_signature() {
  static const std::string signature =
      first_word(fmt::format("{}/regs/identification/midr_el1", kFirstCpu));
  return signature;
}

#else
#error "headrace generates code for x86-64 and AArch64"
#endif

const IsaChoice& isa_choice() {
  static const IsaChoice choice = choose_isa();
  return choice;
}

Isa capped_isa() { return isa_choice().isa; }

bool can_run(Isa isa) { return native_isa() == Isa::Neon ? isa == Isa::Neon : isa <= native_isa(); }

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
  static const tile::Target target = target_of(capped_isa());
  return target;
}

std::string_view host_isa() { return name_of(capped_isa()); }

}  // namespace headrace::codegen
