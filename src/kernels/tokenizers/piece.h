#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headrace::kernels {

/// A token, its number in the vocabulary, and the bytes [begin, end) of the text that it stands
/// for.
struct Piece {
  std::string text;
  int64_t id = 0;
  int64_t begin = 0;
  int64_t end = 0;
};
using Pieces = std::vector<Piece>;

}  // namespace headrace::kernels
