#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "codegen/libm.h"
#include "codegen/llvm/emitter.h"

namespace headrace::codegen {
namespace {

using llvm::ConstantFP;
using llvm::ConstantInt;
using tile::Op;
namespace intrinsic = llvm::Intrinsic;

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// A type of `element`s with as many lanes as `x`.
llvm::Type* like(llvm::Value* x, llvm::Type* element) {
  return x->getType()->getWithNewType(element);
}

llvm::Constant* number(llvm::Value* beside, uint64_t value) {
  return ConstantInt::get(beside->getType(), value);
}

}  // namespace

bool LlvmEmitter::needs_libm(const Inst& inst) const {
  if (inst.op != Op::Apply || !is_float(inst.type.dtype)) return false;
  return ir::is_rounding(inst.fn) ? isa_ == Isa::Sse2 : ir::is_library_function(inst.fn);
}

llvm::Value* LlvmEmitter::emit_apply(tile::Id id) {
  const Inst& inst = inst_of(id);
  const tile::Type from = inst_of(inst.args[0]).type;
  lanes_on_[id] = leading_lanes(inst);
  if (lanes_on_[id] != nullptr) return emit_leading_mask(lanes_on_[id], inst.type.lanes);
  if (needs_libm(inst)) return emit_libm(inst);
  switch (inst.fn) {
    case Fn::Cast: return emit_cast(arg(inst, 0), from.dtype, inst.type.dtype);
    case Fn::Bitcast: {
      Value* x = arg(inst, 0);
      if (from.dtype == DType::Bool) x = ir_.CreateZExt(x, memory_type_of(from));
      x = ir_.CreateBitCast(x, memory_type_of(inst.type));
      return inst.type.dtype == DType::Bool ? ir_.CreateIsNotNull(x) : x;
    }
    case Fn::Select:
      return ir_.CreateSelect(mask_for(inst.args[0], inst.type.dtype), arg(inst, 1), arg(inst, 2));
    case Fn::Real: return arg(inst, 0);
    case Fn::Imag: return llvm::Constant::getNullValue(type_of(inst.type));
    default: return is_float(from.dtype) ? emit_float(inst) : emit_integer(inst, is_address_[id]);
  }
}

llvm::Value* LlvmEmitter::emit_float(const Inst& inst) {
  Value* a = arg(inst, 0);
  Value* b = values_[inst.args.back()];
  switch (inst.fn) {
    case Fn::Neg: return ir_.CreateFNeg(a);
    case Fn::Abs: return ir_.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Fn::Floor: return ir_.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Fn::Ceil: return ir_.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Fn::Round: return ir_.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case Fn::Trunc: return ir_.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Fn::Sqrt: return ir_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Fn::Add: return ir_.CreateFAdd(a, b);
    case Fn::Sub: return ir_.CreateFSub(a, b);
    case Fn::Mul: return ir_.CreateFMul(a, b);
    case Fn::Div: return ir_.CreateFDiv(a, b);
    case Fn::Min:
    case Fn::Max: return emit_extremum(inst);
    case Fn::Eq: return ir_.CreateFCmpOEQ(a, b);
    case Fn::Ne: return ir_.CreateFCmpUNE(a, b);
    case Fn::Lt: return ir_.CreateFCmpOLT(a, b);
    case Fn::Le: return ir_.CreateFCmpOLE(a, b);
    default: fail(ErrorCode::Internal, "no code for {} of floats", ir::name_of(inst.fn));
  }
}

llvm::Value* LlvmEmitter::emit_integer(const Inst& inst, bool cannot_wrap) {
  const DType dtype = inst_of(inst.args[0]).type.dtype;
  const bool has_sign = is_signed(dtype);
  Value* a = arg(inst, 0);
  Value* b = values_[inst.args.back()];
  const auto shift_count = [&] {
    Value* count = has_sign ? emit_pick(true, b, number(b, 0), dtype) : b;
    return emit_pick(false, count, number(b, 8 * size_of(dtype) - 1), dtype);
  };
  switch (inst.fn) {
    case Fn::Neg: return ir_.CreateNeg(a);
    case Fn::Abs:
      return has_sign ? ir_.CreateBinaryIntrinsic(intrinsic::abs, a, ir_.getFalse()) : a;
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round:
    case Fn::Trunc: return a;
    case Fn::Not: return ir_.CreateNot(a);
    case Fn::Popcount: return ir_.CreateUnaryIntrinsic(intrinsic::ctpop, a);
    case Fn::Add: return ir_.CreateAdd(a, b, "", false, cannot_wrap);
    case Fn::Sub: return ir_.CreateSub(a, b, "", false, cannot_wrap);
    case Fn::Mul: return ir_.CreateMul(a, b, "", false, cannot_wrap);
    case Fn::Div:
    case Fn::Rem: return emit_division(inst.fn, a, b, has_sign);
    case Fn::Pow: return emit_integer_power(a, b, has_sign);
    case Fn::Min:
    case Fn::Max: return emit_pick(inst.fn == Fn::Max, a, b, dtype);
    case Fn::And: return ir_.CreateAnd(a, b);
    case Fn::Or: return ir_.CreateOr(a, b);
    case Fn::Xor: return ir_.CreateXor(a, b);
    case Fn::Shl: return ir_.CreateShl(a, shift_count());
    case Fn::Shr:
      return has_sign ? ir_.CreateAShr(a, shift_count()) : ir_.CreateLShr(a, shift_count());
    case Fn::Eq: return ir_.CreateICmpEQ(a, b);
    case Fn::Ne: return ir_.CreateICmpNE(a, b);
    case Fn::Lt: return has_sign ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
    case Fn::Le: return has_sign ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
    default: fail(ErrorCode::Internal, "no code for {} of {}", ir::name_of(inst.fn), dtype);
  }
}

llvm::Value* LlvmEmitter::emit_pick(bool greater, Value* a, Value* b, DType dtype) {
  if (is_float(dtype)) {
    return ir_.CreateSelect(greater ? ir_.CreateFCmpOGT(a, b) : ir_.CreateFCmpOLT(a, b), a, b);
  }
  if (dtype == DType::Bool) return greater ? ir_.CreateOr(a, b) : ir_.CreateAnd(a, b);
  const auto with_sign = greater ? intrinsic::smax : intrinsic::smin;
  const auto without_sign = greater ? intrinsic::umax : intrinsic::umin;
  return ir_.CreateBinaryIntrinsic(is_signed(dtype) ? with_sign : without_sign, a, b);
}

llvm::Value* LlvmEmitter::emit_extremum(const Inst& inst) {
  const bool greater = inst.fn == Fn::Max;
  Value* a = arg(inst, 0);
  Value* b = arg(inst, 1);
  if (isa_ == Isa::Neon) {
    return ir_.CreateBinaryIntrinsic(greater ? intrinsic::maximum : intrinsic::minimum, a, b);
  }
  // Zeros of either sign tie, and the first operand wins.
  if (auto* known = llvm::dyn_cast<llvm::Constant>(a); known != nullptr && known->isNormalFP()) {
    std::swap(a, b);
  }
  // The pick keeps a NaN in `a`. One in `b` sets every bit, and that folds away for a literal.
  llvm::Type* bits = like(a, ir_.getIntNTy(a->getType()->getScalarSizeInBits()));
  Value* picked = emit_pick(greater, b, a, inst.type.dtype);
  Value* is_nan = ir_.CreateSExt(ir_.CreateFCmpUNO(b, b), bits);
  return ir_.CreateBitCast(ir_.CreateOr(ir_.CreateBitCast(picked, bits), is_nan), a->getType());
}

llvm::Value* LlvmEmitter::emit_fma(const Inst& inst) {
  Value* a = arg(inst, 0);
  Value* b = arg(inst, 1);
  Value* c = arg(inst, 2);
  if (isa_ < Isa::Avx2) return ir_.CreateFAdd(ir_.CreateFMul(a, b), c);
  return ir_.CreateIntrinsic(intrinsic::fma, {a->getType()}, {a, b, c});
}

llvm::Value* LlvmEmitter::emit_division(Fn fn, Value* a, Value* b, bool has_sign) {
  Value* by_zero = ir_.CreateIsNull(b);
  Value* divisor = ir_.CreateSelect(by_zero, number(b, 1), b);
  Value* result = nullptr;
  if (has_sign) {
    Value* by_minus_one = ir_.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(b->getType()));
    divisor = ir_.CreateSelect(by_minus_one, number(b, 1), divisor);
    if (fn == Fn::Rem) return ir_.CreateSRem(a, divisor);
    result = ir_.CreateSelect(by_minus_one, ir_.CreateNeg(a), ir_.CreateSDiv(a, divisor));
  } else {
    if (fn == Fn::Rem) return ir_.CreateURem(a, divisor);
    result = ir_.CreateUDiv(a, divisor);
  }
  return ir_.CreateSelect(by_zero, number(a, 0), result);
}

llvm::Value* LlvmEmitter::emit_integer_power(Value* base, Value* exponent, bool has_sign) {
  if (has_sign) exponent = emit_pick(true, exponent, number(exponent, 0), DType::I64);
  // One squaring for each bit that any lane's exponent has.
  Value* any = exponent->getType()->isVectorTy() ? ir_.CreateOrReduce(exponent) : exponent;
  Value* unused = ir_.CreateBinaryIntrinsic(intrinsic::ctlz, ir_.CreateZExt(any, ir_.getInt64Ty()),
                                            ir_.getFalse());
  return emit_for(unused, ir_.getInt64(64), ir_.getInt64(1), {number(base, 1), base, exponent},
                  [&](Value*, const Values& state) -> Values {
                    Value* is_odd = ir_.CreateIsNotNull(ir_.CreateAnd(state[2], 1));
                    return {ir_.CreateSelect(is_odd, ir_.CreateMul(state[0], state[1]), state[0]),
                            ir_.CreateMul(state[1], state[1]), ir_.CreateLShr(state[2], 1)};
                  })[0];
}

llvm::Value* LlvmEmitter::emit_libm(const Inst& inst) {
  llvm::Type* type = type_of(inst.type);
  const llvm::Align alignment(size_of(inst.type.dtype));
  Values slots;
  for (tile::Id id : inst.args) {
    slots.push_back(stack_slot(type));
    ir_.CreateAlignedStore(values_[id], slots.back(), alignment);
  }
  llvm::Type* pointer = ir_.getPtrTy();
  llvm::Type* word = ir_.getInt32Ty();
  auto* import = llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(kLibmSymbol, pointer));
  import->setVisibility(llvm::GlobalValue::HiddenVisibility);
  import->setAlignment(llvm::Align(8));
  ir_.CreateCall(
      llvm::FunctionType::get(ir_.getVoidTy(), {word, word, word, pointer, pointer}, false),
      ir_.CreateLoad(pointer, import),
      {ir_.getInt32(static_cast<uint32_t>(inst.fn)), ir_.getInt32(alignment.value()),
       ir_.getInt32(inst.type.lanes), slots.front(), slots.back()});
  return ir_.CreateAlignedLoad(type, slots.front(), alignment);
}

llvm::Value* LlvmEmitter::emit_cast(Value* x, DType from, DType to) {
  if (from == to) return x;
  if (is_half(from)) return emit_cast(widen_half(x, from), DType::F32, to);
  if (is_half(to)) return narrow_to_half(emit_cast(x, from, DType::F32), to);
  llvm::Type* type = like(x, type_of({to, 1}));
  if (!is_float(from)) {
    if (to == DType::Bool) return ir_.CreateIsNotNull(x);
    if (!is_float(to)) return ir_.CreateIntCast(x, type, is_signed(from));
    if (from == DType::Bool) {
      return ir_.CreateSelect(x, ConstantFP::get(type, 1), ConstantFP::get(type, 0));
    }
    return is_signed(from) ? ir_.CreateSIToFP(x, type) : ir_.CreateUIToFP(x, type);
  }
  if (to == DType::Bool) return ir_.CreateFCmpUNE(x, ConstantFP::get(x->getType(), 0));
  if (is_float(to)) return ir_.CreateFPCast(x, type);
  if (size_of(to) <= 2) {
    const double count = std::ldexp(1.0, 8 * static_cast<int>(size_of(to)));
    const double lowest = is_signed(to) ? -count / 2 : 0;
    const auto bound = [&](double value) { return ConstantFP::get(x->getType(), value); };
    // NaN becomes 0. The first pick turns it into the lowest value, which does for unsigned dtypes.
    if (is_signed(to)) x = ir_.CreateSelect(ir_.CreateFCmpORD(x, x), x, bound(0));
    x = emit_pick(false, emit_pick(true, x, bound(lowest), from), bound(lowest + count - 1), from);
    return ir_.CreateTrunc(ir_.CreateFPToSI(x, like(x, ir_.getInt32Ty())), type);
  }
  if (to == DType::U64) {
    Value* half_range = ConstantFP::get(x->getType(), 0x1p63);
    Value* is_high = ir_.CreateFCmpOGE(x, half_range);
    Value* low = truncate_float(ir_.CreateSelect(is_high, ir_.CreateFSub(x, half_range), x), 64);
    return ir_.CreateSelect(is_high, ir_.CreateOr(low, uint64_t{1} << 63), low);
  }
  return ir_.CreateTrunc(truncate_float(x, to == DType::I32 ? 32 : 64), type);
}

llvm::Value* LlvmEmitter::truncate_float(Value* x, int bits) {
  llvm::Type* type = like(x, ir_.getIntNTy(bits));
  Value* fits = ir_.CreateFCmpOLT(ir_.CreateUnaryIntrinsic(intrinsic::fabs, x),
                                  ConstantFP::get(x->getType(), std::ldexp(1.0, bits - 1)));
  return ir_.CreateSelect(fits, ir_.CreateFPToSI(x, type),
                          ConstantInt::get(type, uint64_t{1} << (bits - 1)));
}

llvm::Value* LlvmEmitter::widen_half(Value* x, DType dtype) {
  llvm::Type* floats = like(x, ir_.getFloatTy());
  if (dtype == DType::F16 && isa_ >= Isa::Avx2) {
    return ir_.CreateFPExt(ir_.CreateBitCast(x, like(x, ir_.getHalfTy())), floats);
  }
  Value* word = ir_.CreateZExt(x, like(x, ir_.getInt32Ty()));
  if (dtype == DType::BF16) return ir_.CreateBitCast(ir_.CreateShl(word, 16), floats);

  Value* magnitude = ir_.CreateAnd(word, 0x7FFF);
  Value* rebias = ir_.CreateSelect(ir_.CreateICmpSLT(magnitude, number(word, 0x7C00)),
                                   number(word, 0x38000000), number(word, 0x70000000));
  Value* normal = ir_.CreateAdd(ir_.CreateShl(magnitude, 13), rebias);
  Value* tiny =
      ir_.CreateFMul(ir_.CreateSIToFP(magnitude, floats), ConstantFP::get(floats, 0x1p-24));
  Value* result = ir_.CreateSelect(ir_.CreateICmpSLT(magnitude, number(word, 0x400)),
                                   ir_.CreateBitCast(tiny, word->getType()), normal);
  Value* sign = ir_.CreateShl(ir_.CreateAnd(word, 0x8000), 16);
  return ir_.CreateBitCast(ir_.CreateOr(result, sign), floats);
}

llvm::Value* LlvmEmitter::narrow_to_half(Value* x, DType dtype) {
  llvm::Type* halves = like(x, ir_.getInt16Ty());
  if (dtype == DType::F16 && isa_ >= Isa::Avx2) {
    // The fence keeps a float64 from being narrowed in one step, which rounds differently.
    Value* single = ir_.CreateArithmeticFence(x, x->getType());
    return ir_.CreateBitCast(ir_.CreateFPTrunc(single, like(x, ir_.getHalfTy())), halves);
  }
  Value* word = ir_.CreateBitCast(x, like(x, ir_.getInt32Ty()));
  Value* is_nan = ir_.CreateFCmpUNO(x, x);
  const auto rounded = [&](Value* bits, int dropped) {
    Value* is_odd = ir_.CreateAnd(ir_.CreateLShr(bits, dropped), 1);
    Value* nudge = ir_.CreateAdd(is_odd, number(bits, (1U << (dropped - 1)) - 1));
    return ir_.CreateLShr(ir_.CreateAdd(bits, nudge), dropped);
  };
  if (dtype == DType::BF16) {
    Value* quiet = ir_.CreateOr(ir_.CreateLShr(word, 16), 0x40);
    return ir_.CreateTrunc(ir_.CreateSelect(is_nan, quiet, rounded(word, 16)), halves);
  }

  Value* magnitude = ir_.CreateAnd(word, 0x7FFFFFFF);
  Value* normal = rounded(ir_.CreateSub(magnitude, number(word, 0x38000000)), 13);
  // Beside 0.5, a float's last bit is worth the smallest float16.
  Value* shifted = ir_.CreateFAdd(ir_.CreateBitCast(magnitude, x->getType()),
                                  ConstantFP::get(x->getType(), 0.5));
  Value* tiny = ir_.CreateAnd(ir_.CreateBitCast(shifted, word->getType()), 0x7FF);
  Value* result = ir_.CreateSelect(ir_.CreateICmpSLT(magnitude, number(word, 0x38800000)), tiny,
                                   emit_pick(false, normal, number(word, 0x7C00), DType::I32));
  result = ir_.CreateSelect(is_nan, number(word, 0x7E00), result);
  return ir_.CreateTrunc(ir_.CreateOr(result, ir_.CreateAnd(ir_.CreateLShr(word, 16), 0x8000)),
                         halves);
}

}  // namespace headrace::codegen
