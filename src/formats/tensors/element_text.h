#pragma once

// Single elements of tensors, to and from the text that people write.

#include <cstdint>
#include <string>
#include <string_view>

#include "headrace/tensor.h"

namespace headrace::formats {

/// Whether `text` is a number, NaN, an infinity, "true" or "false".
bool is_number_text(std::string_view text);

/// Stores a number in a tensor of bools or numbers. Throws if it is not one, or if it does not fit:
/// a float may be rounded, but not to infinity, and an integer may not be changed at all.
void store_number(const Tensor& tensor, int64_t index, std::string_view text);

/// The shortest text that gives an element of a tensor of bools or numbers back: "true", "0.1",
/// "NaN", "-Infinity", "1+2j".
std::string number_text(const Tensor& tensor, int64_t index);

/// The text in UTF-8 without a byte-order mark, whether it came in UTF-8 or in UTF-16.
std::string decoded_text(std::string_view bytes);
bool is_utf8(std::string_view text);

}  // namespace headrace::formats
