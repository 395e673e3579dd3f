#pragma once

// TensorFlow's hash functions, bit for bit: trained embeddings depend on them.

#include <array>
#include <cstdint>
#include <string_view>

namespace headrace::kernels {

/// FarmHash's Fingerprint64.
uint64_t fingerprint(std::string_view bytes);
uint64_t join_fingerprints(uint64_t first, uint64_t second);
/// MurmurHash64A with TensorFlow's seed.
uint64_t murmur_hash(std::string_view bytes);
/// SipHash-2-4.
uint64_t keyed_hash(std::array<uint64_t, 2> key, std::string_view bytes);

}  // namespace headrace::kernels
