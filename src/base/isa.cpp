#include "base/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "platform/processor.h"

namespace headrace {
namespace {

/// The features that a cap allows. Some of oneDNN's names stop short of the newer ones.
Features features_under(Isa cap, const std::string& name) {
  using enum Feature;
  if (cap == Isa::Neon) return {ArmDot};
  if (name == "all" || name == "default") return native_features();
  if (name.starts_with("avx2_vnni")) return {Pmaddwd, Pmaddubsw, AvxVnni};
  if (cap == Isa::Sse2) return {Pmaddwd};
  if (cap != Isa::Avx512 || name == "avx512_core") return {Pmaddwd, Pmaddubsw};
  if (name == "avx512_core_vnni") return {Pmaddwd, Pmaddubsw, Avx512Vnni};
  return native_features();
}

IsaChoice choose_isa() {
  IsaChoice choice{.isa = native_isa(), .source = "processor", .features = native_features()};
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
        choice.features = choice.features.shared_with(features_under(*cap, lower_case(value)));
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

Features native_features() {
  std::array<unsigned, 4> first{};
  std::array<unsigned, 4> second{};
  __get_cpuid_count(7, 0, first.data(), &first[1], &first[2], &first[3]);
  if (first[0] >= 1) __get_cpuid_count(7, 1, second.data(), &second[1], &second[2], &second[3]);
  Features features = {Feature::Pmaddwd};
  if (native_isa() >= Isa::Sse41) features.add(Feature::Pmaddubsw);
  if (native_isa() >= Isa::Avx2 && (second[0] & bit_AVXVNNI) != 0) features.add(Feature::AvxVnni);
  if (native_isa() != Isa::Avx512) return features;
  if ((first[2] & bit_AVX512VNNI) != 0) features.add(Feature::Avx512Vnni);
  if ((second[0] & bit_AVX512BF16) != 0) features.add(Feature::Avx512Bf16);
  return features;
}

#else

Isa native_isa() { return Isa::Neon; }

Features native_features() {
  return platform::has_arm_dot_products() ? Features{Feature::ArmDot} : Features();
}

#endif

const IsaChoice& isa_choice() {
  static const IsaChoice choice = choose_isa();
  return choice;
}

Isa capped_isa() { return isa_choice().isa; }

bool can_run(Isa isa) { return native_isa() == Isa::Neon ? isa == Isa::Neon : isa <= native_isa(); }

}  // namespace headrace
