#include "kernels/text/hashing.h"

#include <farmhash.h>

#include <bit>
#include <cstring>

#include "kernels/bytes.h"

namespace headrace::kernels {
namespace {

constexpr uint64_t kMurmur = 0xC6A4A7935BD1E995;

uint64_t shift_mix(uint64_t x) { return x ^ (x >> 47); }

uint64_t absorb(uint64_t hash, uint64_t word) {
  return (hash ^ (shift_mix(word * kMurmur) * kMurmur)) * kMurmur;
}

uint64_t finish(uint64_t hash) { return shift_mix(shift_mix(hash) * kMurmur); }

uint64_t word_at(std::string_view bytes, size_t offset) {
  if constexpr (std::endian::native != std::endian::little)
    return read_little_endian(bytes, offset, 8);
  uint64_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof(word));
  return word;
}

// The bytes that follow the last whole word.
uint64_t tail_of(std::string_view bytes) {
  return read_little_endian(bytes, bytes.size() / 8 * 8, bytes.size() % 8);
}

void sip_rounds(std::array<uint64_t, 4>& v, int count) {
  const auto mix = [](uint64_t& sum, uint64_t& other, int turn) {
    sum += other;
    other = std::rotl(other, turn) ^ sum;
  };
  for (int round = 0; round < count; ++round) {
    mix(v[0], v[1], 13);
    mix(v[2], v[3], 16);
    v[0] = std::rotl(v[0], 32);
    mix(v[2], v[1], 17);
    mix(v[0], v[3], 21);
    v[2] = std::rotl(v[2], 32);
  }
}

}  // namespace

uint64_t fingerprint(std::string_view bytes) {
  return util::Fingerprint64(bytes.data(), bytes.size());
}

uint64_t join_fingerprints(uint64_t first, uint64_t second) {
  return finish(absorb(first ^ kMurmur, second));
}

uint64_t murmur_hash(std::string_view bytes) {
  uint64_t hash = 0xDECAFCAFFE ^ (bytes.size() * kMurmur);
  for (size_t at = 0; at + 8 <= bytes.size(); at += 8) {
    hash = absorb(hash, word_at(bytes, at));
  }
  if (bytes.size() % 8 != 0) hash = (hash ^ tail_of(bytes)) * kMurmur;
  return finish(hash);
}

uint64_t keyed_hash(std::array<uint64_t, 2> key, std::string_view bytes) {
  std::array<uint64_t, 4> v = {key[0] ^ 0x736F6D6570736575, key[1] ^ 0x646F72616E646F6D,
                               key[0] ^ 0x6C7967656E657261, key[1] ^ 0x7465646279746573};
  const auto take = [&](uint64_t word) {
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
  };
  for (size_t at = 0; at + 8 <= bytes.size(); at += 8) take(word_at(bytes, at));
  take(tail_of(bytes) | uint64_t{bytes.size()} << 56);
  v[2] ^= 0xFF;
  sip_rounds(v, 4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

}  // namespace headrace::kernels
