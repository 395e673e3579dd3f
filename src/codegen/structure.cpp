#include "codegen/structure.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace headrace::codegen {
namespace {

/// Appends a varint.
void put(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void put(std::string& out, const std::vector<int>& values) {
  put(out, values.size());
  for (int value : values) put(out, value);
}

}  // namespace

Fixed fix_all(const tile::Kernel& kernel) {
  Fixed fixed(kernel.settings.size());
  for (const tile::Inst& inst : kernel.insts) {
    if (inst.op == tile::Op::Setting && !is_float(inst.type.dtype) &&
        inst.type.dtype != DType::U64 && kernel.settings.at(inst.imm).is_fixed()) {
      fixed.at(inst.imm) = kernel.settings.at(inst.imm).fixed();
    }
  }
  return fixed;
}

std::string structure_of(const tile::Kernel& kernel) {
  std::string out;
  out.reserve(12 * kernel.insts.size());
  put(out, kernel.settings.size());
  put(out, kernel.buffers.size());
  for (const tile::KernelBuffer& buffer : kernel.buffers) {
    put(out, static_cast<uint64_t>(buffer.dtype));
    put(out, static_cast<uint64_t>(buffer.access));
    put(out, buffer.offset + 1);
  }
  put(out, kernel.insts.size());
  for (const tile::Inst& inst : kernel.insts) {
    put(out, static_cast<uint64_t>(inst.op));
    put(out, static_cast<uint64_t>(inst.fn));
    put(out, static_cast<uint64_t>(inst.type.dtype));
    put(out, inst.type.lanes);
    put(out, inst.imm);
    put(out, inst.args);
    if (inst.op == tile::Op::Shuffle) put(out, inst.pattern);
  }
  put(out, kernel.blocks.size());
  for (const tile::Block& block : kernel.blocks) {
    put(out, block.body);
    put(out, block.yields);
  }
  return out;
}

std::string identity_of(const std::string& structure, const Fixed& fixed, Isa isa) {
  std::string out = fmt::format("{} {} {}\n", HEADRACE_GENERATOR_ID, cpu_signature(), name_of(isa));
  out += structure;
  for (const std::optional<int64_t>& value : fixed) {
    put(out, value ? 1 : 0);
    if (value) put(out, *value);
  }
  return out;
}

uint64_t hash_bytes(std::string_view bytes) {
  uint64_t hash = hash_mix(0, bytes.size());
  for (size_t at = 0; at < bytes.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min<size_t>(8, bytes.size() - at));
    hash = hash_mix(hash, word);
  }
  return hash;
}

}  // namespace headrace::codegen
