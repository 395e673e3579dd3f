#pragma once

#include <cstdint>
#include <string_view>

namespace headrace {

/// The numbers in which a model's dense layers, convolutions and embeddings are to run. Any but
/// Original gives up some accuracy for speed or memory.
enum class Precision : uint8_t {
  Original,     ///< The graph's own types.
  Int8,         ///< 8-bit weights, and activations that are scaled to 8 bits in each call.
  Int8Weights,  ///< 8-bit weights, widened in registers.
  Int4Weights,  ///< 4-bit weights, likewise.
  BFloat16,     ///< 16-bit weights, and 16-bit activations where the CPU multiplies those.
};

/// "original", "int8", "int8-weights", "int4-weights" or "bfloat16".
std::string_view name_of(Precision precision);
/// Throws an Error that lists the names if `name` is not one of them.
Precision parse_precision(std::string_view name);

}  // namespace headrace
