#pragma once

#include <cstdint>
#include <span>

namespace headrace {

/// Folds `value` into a running hash.
constexpr uint64_t hash_mix(uint64_t hash, uint64_t value) {
  const __uint128_t product = __uint128_t{hash ^ value ^ 0x2D358DCCAA6C78A5} * 0x9E3779B97F4A7C15;
  return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + hash;
}

constexpr uint64_t hash_mix(uint64_t hash, std::span<const int64_t> values) {
  for (int64_t value : values) hash = hash_mix(hash, static_cast<uint64_t>(value));
  return hash_mix(hash, values.size());
}

}  // namespace headrace
