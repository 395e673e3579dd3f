#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "codegen/llvm/emitter.h"

namespace headrace::codegen {
namespace {

using tile::Op;

llvm::Align alignment_of(const tile::Inst& inst) { return llvm::Align(size_of(inst.type.dtype)); }

/// For a constant mask whose first lanes are on and whose others are off, how many are on.
std::optional<int> constant_prefix(llvm::Value* mask, int lanes) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  if (constant == nullptr) return std::nullopt;
  if (constant->isNullValue()) return 0;
  if (constant->isAllOnesValue()) return lanes;
  int count = 0;
  for (int i = 0; i < lanes; ++i) {
    const llvm::Constant* lane = constant->getAggregateElement(i);
    if (lane == nullptr || (lane->isOneValue() && count++ != i)) return std::nullopt;
  }
  return count;
}

/// Whether a sum has a term that is the product of two values known only at run time.
bool has_run_time_stride(llvm::Value* index, int depth = 4) {
  auto* operation = llvm::dyn_cast<llvm::BinaryOperator>(index);
  if (operation == nullptr || depth == 0) return false;
  llvm::Value* a = operation->getOperand(0);
  llvm::Value* b = operation->getOperand(1);
  if (operation->getOpcode() == llvm::Instruction::Mul) {
    return !llvm::isa<llvm::Constant>(a) && !llvm::isa<llvm::Constant>(b);
  }
  return has_run_time_stride(a, depth - 1) || has_run_time_stride(b, depth - 1);
}

std::vector<int> first_lanes(int count) {
  std::vector<int> pattern(count);
  std::iota(pattern.begin(), pattern.end(), 0);
  return pattern;
}

}  // namespace

llvm::Value* LlvmEmitter::leading_lanes(const Inst& mask) {
  if (mask.fn != Fn::Lt) return nullptr;
  const Inst& left = inst_of(mask.args[0]);
  const Inst& right = inst_of(mask.args[1]);
  const DType dtype = left.type.dtype;
  if (left.op != Op::Lanes || right.op != Op::Splat) return nullptr;
  if (dtype != DType::I32 && dtype != DType::I64) return nullptr;
  Value* count = ir_.CreateSExt(arg(right, 0), ir_.getInt64Ty());
  count = emit_pick(false, count, ir_.getInt64(mask.type.lanes), DType::I64);
  return emit_pick(true, count, ir_.getInt64(0), DType::I64);
}

llvm::Value* LlvmEmitter::emit_leading_mask(Value* count, int lanes) {
  std::vector<uint32_t> numbers(lanes);
  std::iota(numbers.begin(), numbers.end(), 0);
  return ir_.CreateICmpSLT(llvm::ConstantDataVector::get(ir_.getContext(), numbers),
                           ir_.CreateVectorSplat(lanes, ir_.CreateTrunc(count, ir_.getInt32Ty())));
}

// Without mask registers, LLVM packs a mask that crosses blocks, and unpacks it at every use. So it
// crosses as integers of the width at which it is used.
llvm::Value* LlvmEmitter::mask_for(tile::Id id, DType dtype) {
  auto* mask = llvm::dyn_cast<llvm::Instruction>(values_[id]);
  if (mask == nullptr || !mask->getType()->isVectorTy() || isa_ == Isa::Avx512 ||
      mask->getParent() == ir_.GetInsertBlock()) {
    return values_[id];
  }
  Value*& wide = wide_masks_[{mask, size_of(dtype)}];
  if (wide == nullptr) {
    llvm::Type* type = mask->getType()->getWithNewBitWidth(8 * size_of(dtype));
    wide = new llvm::SExtInst(mask, type, "", mask->getInsertionPointAfterDef().value());
  }
  Value* zero = llvm::Constant::getNullValue(wide->getType());
  return ir_.Insert(new llvm::ICmpInst(llvm::CmpInst::ICMP_SLT, wide, zero));
}

llvm::Value* LlvmEmitter::address(const Inst& inst, Value* index, bool in_bounds) {
  llvm::Type* element = memory_type_of({inst.type.dtype, 1});
  return in_bounds ? ir_.CreateInBoundsGEP(element, buffers_[inst.imm], index)
                   : ir_.CreateGEP(element, buffers_[inst.imm], index);
}

// Given rows a run-time stride apart, LLVM derives each from the last inside the loop. A pointer to
// each row, whose origin it cannot see, leaves the loop one index to advance.
llvm::Value* LlvmEmitter::address_in_row(const Inst& load) {
  llvm::Type* element = memory_type_of({load.type.dtype, 1});
  auto* sum = llvm::dyn_cast<llvm::BinaryOperator>(arg(load, 0));
  for (int i = 0; sum != nullptr && sum->getOpcode() == llvm::Instruction::Add && i < 2; ++i) {
    auto* start = llvm::dyn_cast<llvm::Instruction>(sum->getOperand(i));
    Value* rest = sum->getOperand(1 - i);
    if (start == nullptr || start->getParent() == sum->getParent() ||
        llvm::isa<llvm::Constant>(rest) || !has_run_time_stride(start)) {
      continue;
    }
    Value*& row = rows_[{start, load.imm}];
    if (row == nullptr) {
      const auto place = start->getNextNode()->getIterator();
      row = new llvm::FreezeInst(
          llvm::GetElementPtrInst::Create(element, buffers_[load.imm], {start}, "", place), "",
          place);
    }
    return ir_.CreateGEP(element, row, rest);
  }
  return address(load, arg(load, 0), true);
}

bool LlvmEmitter::has_masked_moves(tile::Type type) const {
  return type.lanes > 1 && (isa_ == Isa::Avx512 || (isa_ == Isa::Avx2 && size_of(type.dtype) >= 4));
}

llvm::Value* LlvmEmitter::all_lanes_on(tile::Id mask) {
  const int lanes = inst_of(mask).type.lanes;
  if (lanes_on_[mask] != nullptr) return ir_.CreateICmpEQ(lanes_on_[mask], ir_.getInt64(lanes));
  const Inst& inst = inst_of(mask);
  if (inst.op == Op::Splat) return arg(inst, 0);
  return ir_.CreateAndReduce(mask_for(mask, DType::I32));
}

void LlvmEmitter::copy_masked(tile::Id mask, llvm::Type* element, Value* from, Value* to) {
  const tile::Type type = inst_of(mask).type;
  Value* end = lanes_on_[mask];
  Value* flags = nullptr;
  if (end == nullptr) {
    end = ir_.getInt64(type.lanes);
    flags = stack_slot(memory_type_of(type));
    ir_.CreateAlignedStore(ir_.CreateZExt(values_[mask], memory_type_of(type)), flags,
                           llvm::Align(1));
  }
  emit_for(ir_.getInt64(0), end, ir_.getInt64(1), {}, [&](Value* i, const Values&) {
    Value* is_on = ir_.getTrue();
    if (flags != nullptr) {
      is_on = ir_.CreateIsNotNull(
          ir_.CreateLoad(ir_.getInt8Ty(), ir_.CreateGEP(ir_.getInt8Ty(), flags, i)));
    }
    return emit_if(is_on, {}, [&] {
      ir_.CreateStore(ir_.CreateLoad(element, ir_.CreateGEP(element, from, i)),
                      ir_.CreateGEP(element, to, i));
      return Values{};
    });
  });
}

llvm::Value* LlvmEmitter::emit_load(const Inst& inst) {
  Value* loaded = nullptr;
  if (inst_of(inst.args[0]).type.lanes > 1) {
    loaded = emit_gather(inst);
  } else if (inst.args.size() > 1) {
    loaded = emit_masked_load(inst);
  } else {
    // The few narrow terms that a product takes from a row at once are one word.
    const bool is_word = inst.type.lanes == 1 || inst.type.lanes * size_of(inst.type.dtype) == 4;
    Value* place = is_word ? address_in_row(inst) : address(inst, arg(inst, 0), true);
    // Arm has no vector of four bytes. Loaded as one, they would be widened and narrowed again.
    llvm::Type* type = memory_type_of(inst.type);
    const bool as_integer = isa_ == Isa::Neon && is_word && inst.type.lanes > 1;
    loaded = ir_.CreateBitCast(
        ir_.CreateAlignedLoad(as_integer ? ir_.getInt32Ty() : type, place, alignment_of(inst)),
        type);
  }
  return inst.type.dtype == DType::Bool ? ir_.CreateIsNotNull(loaded) : loaded;
}

llvm::Value* LlvmEmitter::emit_masked_load(const Inst& inst) {
  const int lanes = inst.type.lanes;
  const tile::Id mask = inst.args[1];
  llvm::Type* type = memory_type_of(inst.type);
  llvm::Type* element = type->getScalarType();
  Value* zeros = llvm::Constant::getNullValue(type);
  Value* place = address(inst, arg(inst, 0), false);
  const auto load_from = [&](Value* from) -> Value* {
    return ir_.CreateAlignedLoad(type, from, alignment_of(inst));
  };

  const std::optional<int> count = constant_prefix(values_[mask], lanes);
  if (count == 0) return zeros;
  if (count == lanes) return load_from(place);
  if (count && (!has_masked_moves(inst.type) || std::has_single_bit<unsigned>(*count))) {
    llvm::Type* part = llvm::FixedVectorType::get(element, *count);
    std::vector<int> pattern = first_lanes(*count);
    pattern.resize(lanes, *count);
    return ir_.CreateShuffleVector(ir_.CreateAlignedLoad(part, place, alignment_of(inst)),
                                   llvm::Constant::getNullValue(part), pattern);
  }
  if (has_masked_moves(inst.type)) {
    return ir_.CreateMaskedLoad(type, place, alignment_of(inst), mask_for(mask, inst.type.dtype),
                                zeros);
  }
  if (lanes == 1)
    return emit_if(values_[mask], {zeros}, [&] { return Values{load_from(place)}; })[0];

  const auto copy_to_stack = [&] {
    Value* slot = stack_slot(type);
    ir_.CreateAlignedStore(zeros, slot, alignment_of(inst));
    copy_masked(mask, element, place, slot);
    return Values{slot};
  };
  return load_from(emit_if(ir_.CreateNot(all_lanes_on(mask)), {place}, copy_to_stack, true)[0]);
}

llvm::Value* LlvmEmitter::emit_gather(const Inst& inst) {
  llvm::Type* type = memory_type_of(inst.type);
  llvm::Type* element = type->getScalarType();
  Value* result = llvm::Constant::getNullValue(type);
  Value* mask = inst.args.size() > 1 ? arg(inst, 1) : nullptr;
  if (isa_ == Isa::Avx512 && size_of(inst.type.dtype) >= 4) {
    return ir_.CreateMaskedGather(type, address(inst, arg(inst, 0), false), alignment_of(inst),
                                  mask, result);
  }
  // AVX2's gathers are slower than single loads on most CPUs. A lane that is off reads a zero.
  Value* zero = nullptr;
  if (mask != nullptr) {
    zero = stack_slot(element);
    ir_.CreateStore(llvm::Constant::getNullValue(element), zero);
  }
  for (int i = 0; i < inst.type.lanes; ++i) {
    Value* place = address(inst, ir_.CreateExtractElement(arg(inst, 0), i), false);
    if (mask != nullptr) place = ir_.CreateSelect(ir_.CreateExtractElement(mask, i), place, zero);
    result = ir_.CreateInsertElement(result, ir_.CreateLoad(element, place), i);
  }
  return result;
}

void LlvmEmitter::emit_store(const Inst& inst) {
  Value* value = arg(inst, 0);
  if (inst.type.dtype == DType::Bool) value = ir_.CreateZExt(value, memory_type_of(inst.type));
  if (inst_of(inst.args[1]).type.lanes > 1) {
    emit_scatter(inst, value);
  } else if (inst.args.size() > 2) {
    emit_masked_store(inst, value);
  } else {
    ir_.CreateAlignedStore(value, address(inst, arg(inst, 1), true), alignment_of(inst));
  }
}

void LlvmEmitter::emit_masked_store(const Inst& inst, Value* value) {
  const int lanes = inst.type.lanes;
  const tile::Id mask = inst.args[2];
  Value* place = address(inst, arg(inst, 1), false);
  const auto store_all = [&] {
    ir_.CreateAlignedStore(value, place, alignment_of(inst));
    return Values{};
  };
  const auto store_some = [&] {
    if (has_masked_moves(inst.type)) {
      ir_.CreateMaskedStore(value, place, alignment_of(inst), mask_for(mask, inst.type.dtype));
    } else {
      Value* slot = stack_slot(value->getType());
      ir_.CreateAlignedStore(value, slot, alignment_of(inst));
      copy_masked(mask, value->getType()->getScalarType(), slot, place);
    }
    return Values{};
  };

  if (lanes == 1) {
    emit_if(values_[mask], {}, store_all);
  } else if (const std::optional<int> count = constant_prefix(values_[mask], lanes)) {
    if (*count == 0) return;
    value = ir_.CreateShuffleVector(value, first_lanes(*count));
    store_all();
  } else if (isa_ == Isa::Avx512) {
    store_some();
  } else {
    // AMD's masked stores take a dozen cycles, so a full mask is worth a branch.
    Value* is_full = all_lanes_on(mask);
    auto* whole = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
    auto* part = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
    auto* after = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
    ir_.CreateCondBr(is_full, whole, part);
    ir_.SetInsertPoint(whole);
    store_all();
    ir_.CreateBr(after);
    ir_.SetInsertPoint(part);
    store_some();
    ir_.CreateBr(after);
    ir_.SetInsertPoint(after);
  }
}

void LlvmEmitter::emit_scatter(const Inst& inst, Value* value) {
  Value* mask = inst.args.size() > 2 ? arg(inst, 2) : nullptr;
  if (isa_ == Isa::Avx512 && size_of(inst.type.dtype) >= 4) {
    ir_.CreateMaskedScatter(value, address(inst, arg(inst, 1), false), alignment_of(inst), mask);
    return;
  }
  Value* bin = mask != nullptr ? stack_slot(value->getType()->getScalarType()) : nullptr;
  for (int i = 0; i < inst.type.lanes; ++i) {
    Value* place = address(inst, ir_.CreateExtractElement(arg(inst, 1), i), false);
    if (mask != nullptr) place = ir_.CreateSelect(ir_.CreateExtractElement(mask, i), place, bin);
    ir_.CreateStore(ir_.CreateExtractElement(value, i), place);
  }
}

void LlvmEmitter::emit_prefetch(const Inst& inst) {
  Value* for_reading = ir_.getInt32(0);
  Value* second_level = ir_.getInt32(2);
  Value* of_data = ir_.getInt32(1);
  ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                      {address(inst, arg(inst, 0), false), for_reading, second_level, of_data});
}

}  // namespace headrace::codegen
