#pragma once

// Many transforms of one length, by PocketFFT. Each lane of a vector holds another line.

#include <cstdint>

#include "base/workers.h"

namespace headrace::kernels {

struct Lines {
  enum class Kind : uint8_t { Complex, FromReal, ToReal };
  /// Distances in elements. Either `line` or `step` is 1, and `step` is for a real transform.
  struct Strides {
    int64_t block;
    int64_t line;
    int64_t step;
  };

  Kind kind = Kind::Complex;
  bool is_single = true;
  bool inverse = false;
  int64_t length = 1;
  int64_t blocks = 1;
  int64_t lines = 1;  ///< In each block.
  const void* in = nullptr;
  Strides from = {};
  void* out = nullptr;  ///< It may be `in`, with the same strides.
  Strides to = {};
  double scale = 1;
  /// Whether frequency k of line j is then multiplied by the (j * k)th power of the root of unity
  /// of order lines * length.
  bool twists = false;
};

/// An estimate for one vector of lines.
double cycles_of_line(int64_t length);

// lines.cpp is compiled once for each of these. The second exists only on x86-64.
namespace any_cpu {
void transform_lines(const Lines& lines, Workers& workers);
}
namespace avx2 {
void transform_lines(const Lines& lines, Workers& workers);
}

}  // namespace headrace::kernels
