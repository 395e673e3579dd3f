#pragma once

// What makes two kernels share machine code.

#include <optional>
#include <string>
#include <vector>

#include "codegen/isa.h"

namespace headrace::codegen {

/// For each setting of a kernel, its value if that is compiled in.
using Fixed = std::vector<std::optional<int64_t>>;

/// The settings that gain from being compiled in: the integers and bools that the kernel reads.
/// A float costs one load either way, and folding it could change a result's bits. A uint64 is a
/// seed. An open extent has no value to compile in.
Fixed fix_all(const tile::Kernel& kernel);

/// Equal for two kernels exactly if they differ at most in name, costs and the settings' values.
std::string structure_of(const tile::Kernel& kernel);

/// All that decides a kernel's machine code: the generator, the CPU, the structure, the settings.
std::string identity_of(const std::string& structure, const Fixed& fixed, Isa isa);

uint64_t hash_bytes(std::string_view bytes);

}  // namespace headrace::codegen
