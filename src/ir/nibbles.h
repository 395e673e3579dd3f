#pragma once

// Weights of four bits, as the right operand of a Dot.
//
// The operand is uint32 [batch, rows, n]. Each `group` terms of a column take a few of its rows:
// first their levels, from 0 to 15, eight in each word from the lowest bits up, and then the words
// that turn a level into a weight.

#include <bit>
#include <optional>

#include "ir/graph.h"

namespace headrace::ir {

struct Nibbles {
  enum class Steps : uint8_t {
    /// Two floats, a shift and a step: the weight is (level + shift) * step.
    Exact,
    /// One word: the weight is level * step + base. The step is the whole word read as a float, and
    /// the base is its lower half read as a bfloat16.
    Compact,
  };
  static constexpr int64_t kInWord = 8;

  int64_t group;  ///< A power of two, from 8 up.
  Steps steps;

  int64_t level_words() const { return group / kInWord; }
  int64_t rows_in_group() const { return level_words() + (steps == Steps::Exact ? 2 : 1); }
  int64_t rows_for(int64_t depth) const { return depth / group * rows_in_group(); }

  static float compact_step(uint32_t word) { return std::bit_cast<float>(word); }
  static float compact_base(uint32_t word) { return std::bit_cast<float>(word << 16); }
};

/// [batch, m, k] floats times such weights, in float32.
Value dot(Value a, Value words, Nibbles nibbles);

/// The format of a Dot's right operand, if that holds nibbles.
inline std::optional<Nibbles> nibbles_of(const Node& node) {
  if (node.prim != Prim::Dot || node.ints.size() != 2) return std::nullopt;
  return Nibbles{node.ints[0], static_cast<Nibbles::Steps>(node.ints[1])};
}

}  // namespace headrace::ir
