#pragma once

// Numbers in text, read the same way in every locale.

#include <cstdint>
#include <optional>
#include <string_view>

namespace headrace::formats {

/// All of `text` as a decimal number with an optional sign, or as inf, infinity or nan in any case.
/// A number out of range becomes infinity or zero.
std::optional<double> parse_real(std::string_view text);

/// All of `text` as digits in `base`.
std::optional<uint64_t> parse_unsigned(std::string_view text, int base = 10);

}  // namespace headrace::formats
