#pragma once

// Which vector instructions generated code and library code may use.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// The instruction sets for which code is generated. Each x86 one includes those before it.
enum class Isa : uint8_t { Sse2, Sse41, Avx2, Avx512, Neon };

std::string_view name_of(Isa isa);
/// Takes headrace's and oneDNN's names, in either case. "all" gives the widest.
std::optional<Isa> parse_isa(std::string_view name);

/// The widest that this CPU runs.
Isa native_isa();
/// `native_isa` under the cap of HEADRACE_MAX_ISA or ONEDNN_MAX_CPU_ISA, which are read once.
Isa capped_isa();
/// `capped_isa`, the variable that capped it, and a sentence for each one that had no effect.
struct IsaChoice {
  Isa isa;
  std::string source;
  std::vector<std::string> overruled;
};
const IsaChoice& isa_choice();
/// Whether this CPU runs code for `isa`.
bool can_run(Isa isa);

}  // namespace headrace
