#pragma once

// Which vector instructions generated code and library code may use.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// The instruction sets for which code is generated. Each x86 one includes those before it.
enum class Isa : uint8_t { Sse2, Sse41, Avx2, Avx512, Neon };

/// The instructions for products of narrow numbers, which a CPU may have beside its vectors.
enum class Feature : uint8_t { Pmaddwd, Pmaddubsw, AvxVnni, Avx512Vnni, Avx512Bf16, ArmDot };

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (Feature feature : features) add(feature);
  }
  constexpr void add(Feature feature) { bits_ |= 1U << static_cast<unsigned>(feature); }
  constexpr bool has(Feature feature) const { return includes({feature}); }
  constexpr bool includes(Features other) const { return (other.bits_ & ~bits_) == 0; }
  constexpr Features shared_with(Features other) const {
    other.bits_ &= bits_;
    return other;
  }

 private:
  unsigned bits_ = 0;
};

std::string_view name_of(Isa isa);
/// Takes headrace's and oneDNN's names, in either case. "all" gives the widest.
std::optional<Isa> parse_isa(std::string_view name);

/// The widest that this CPU runs.
Isa native_isa();
Features native_features();
/// `native_isa` under the cap of HEADRACE_MAX_ISA or ONEDNN_MAX_CPU_ISA, which are read once.
Isa capped_isa();
/// `capped_isa`, the variable that capped it, and a sentence for each one that had no effect.
struct IsaChoice {
  Isa isa;
  std::string source;
  std::vector<std::string> overruled;
  /// Those of the CPU that go with `isa`, and that the cap allows.
  Features features;
};
const IsaChoice& isa_choice();
/// Whether this CPU runs code for `isa`.
bool can_run(Isa isa);

}  // namespace headrace
