#pragma once

#include <vector>

#include "headrace/threads.h"

namespace headrace::cli {

/// What a build needs to use the libraries that this program has loaded: "cflags", "libs", and the
/// folders "libdir", "pkgconfig" and "cmake". Empty if no headers were installed with them.
std::vector<Setting> build_settings();

}  // namespace headrace::cli
