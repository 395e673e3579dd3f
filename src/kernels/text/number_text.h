#pragma once

// Numbers to and from text, whatever the process's locale.

#include "kernels/support.h"

namespace headrace::kernels {

/// Sets an element of a tensor of strings, or of 32-bit or 64-bit integers or floats. White space
/// may surround a number. Throws if `text` is no value of the dtype.
void parse_element(std::string_view text, const Tensor& to, int64_t position);

/// The parts of a C format such as %+8.3e.
struct NumberFormat {
  char flag = '\0';
  int width = 0;
  int precision = -1;
  char conversion = 'f';  ///< For floats: 'f', 'e' or 'g'.
  bool operator==(const NumberFormat&) const = default;
};
/// Writes each element of `numbers` into `texts`.
void format_elements(const Tensor& numbers, const NumberFormat& format, const Tensor& texts);

/// As tf.print shows a tensor, with `edge` entries from each end of each axis, or all if negative.
std::string summarize(const Tensor& tensor, int64_t edge);

}  // namespace headrace::kernels
