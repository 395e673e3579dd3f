#pragma once

// NumPy's .npy and .npz files.

#include <string>
#include <string_view>

#include "headrace/model.h"

namespace headrace::formats {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Takes either order of axes and of bytes. Unicode strings become UTF-8. Refuses pickled objects,
/// records and dates.
Tensor parse_npy(std::string_view bytes);

/// NumPy has no bfloat16, so that is written as float32. Strings are padded with NULs to the
/// longest, and so lose any NULs at their ends.
std::string serialize_npy(const Tensor& tensor);
std::string serialize_npz(const NamedTensors& tensors);

}  // namespace headrace::formats
