#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "codegen/llvm/emitter.h"

namespace headrace::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;

/// For vectors of 4, 8 and 16 lanes.
using ByWidth = std::array<intrinsic::ID, 3>;
constexpr ByWidth kWordPairs = {intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd,
                                intrinsic::x86_avx512_pmaddw_d_512};
constexpr ByWidth kBytePairs = {intrinsic::x86_ssse3_pmadd_ub_sw_128,
                                intrinsic::x86_avx2_pmadd_ub_sw,
                                intrinsic::x86_avx512_pmaddubs_w_512};
constexpr ByWidth kByteQuads = {intrinsic::x86_avx512_vpdpbusd_128,
                                intrinsic::x86_avx512_vpdpbusd_256,
                                intrinsic::x86_avx512_vpdpbusd_512};
constexpr ByWidth kBFloatPairs = {intrinsic::x86_avx512bf16_dpbf16ps_128,
                                  intrinsic::x86_avx512bf16_dpbf16ps_256,
                                  intrinsic::x86_avx512bf16_dpbf16ps_512};

int widest_lanes(Feature instruction, Isa isa) {
  if (isa == Isa::Avx512 && instruction != Feature::AvxVnni) return 16;
  return isa == Isa::Avx512 || isa == Isa::Avx2 ? 8 : 4;
}

}  // namespace

llvm::Value* LlvmEmitter::emit_add_products(const Inst& inst) {
  const auto instruction = static_cast<Feature>(inst.imm);
  const int lanes = std::min(inst.type.lanes, widest_lanes(instruction, isa_));
  HR_ASSERT(lanes >= 4 && inst.type.lanes % lanes == 0);
  Values parts;
  for (int first = 0; first < inst.type.lanes; first += lanes) {
    const auto part = [&](int i) {
      return lanes == inst.type.lanes
                 ? arg(inst, i)
                 : ir_.CreateShuffleVector(arg(inst, i),
                                           llvm::createSequentialMask(first, lanes, 0));
    };
    parts.push_back(add_products_in_register(instruction, part(0), part(1), part(2)));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir_, parts);
}

llvm::Value* LlvmEmitter::add_products_in_register(Feature instruction, Value* a, Value* b,
                                                   Value* sums) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(sums->getType())->getNumElements();
  const auto width = static_cast<size_t>(std::countr_zero(lanes / 4));
  const auto as = [&](llvm::Type* element, Value* x) {
    return ir_.CreateBitCast(
        x, llvm::FixedVectorType::get(element, 32 * lanes / element->getScalarSizeInBits()));
  };
  switch (instruction) {
    case Feature::Pmaddwd:
      return ir_.CreateAdd(sums,
                           ir_.CreateIntrinsic(kWordPairs.at(width), {},
                                               {as(ir_.getInt16Ty(), a), as(ir_.getInt16Ty(), b)}));
    case Feature::Pmaddubsw: {
      // Each lane of the sums is two int16.
      Value* pairs = ir_.CreateIntrinsic(kBytePairs.at(width), {},
                                         {as(ir_.getInt8Ty(), a), as(ir_.getInt8Ty(), b)});
      return as(ir_.getInt32Ty(), ir_.CreateAdd(as(ir_.getInt16Ty(), sums), pairs));
    }
    case Feature::AvxVnni:
    case Feature::Avx512Vnni: return ir_.CreateIntrinsic(kByteQuads.at(width), {}, {sums, a, b});
    case Feature::Avx512Bf16:
      return ir_.CreateIntrinsic(kBFloatPairs.at(width), {},
                                 {sums, as(ir_.getBFloatTy(), a), as(ir_.getBFloatTy(), b)});
    case Feature::ArmDot: {
      Value* left = as(ir_.getInt8Ty(), a);
      return ir_.CreateIntrinsic(intrinsic::aarch64_neon_sdot, {sums->getType(), left->getType()},
                                 {sums, left, as(ir_.getInt8Ty(), b)});
    }
  }
  return nullptr;
}

}  // namespace headrace::codegen
