#include "codegen/llvm/emitter.h"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace headrace::codegen {
namespace {

using tile::Op;

/// The arguments of a tile::KernelFn.
enum Argument : uint8_t { kTable, kSlots, kSettings, kScratch, kBegin, kEnd };

std::optional<int64_t> constant_of(llvm::Value* value) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(value);
  return constant != nullptr ? std::optional(constant->getSExtValue()) : std::nullopt;
}

// A product's inner loop that straddles one more line of the instruction cache can take a tenth
// longer.
void align_to_cache_line(llvm::BranchInst& repeat) {
  llvm::LLVMContext& context = repeat.getContext();
  llvm::MDBuilder metadata(context);
  llvm::MDNode* alignment = llvm::MDNode::get(
      context, {metadata.createString("llvm.loop.align"),
                metadata.createConstant(llvm::ConstantInt::get(context, llvm::APInt(32, 64)))});
  // LLVM knows a loop's description by its first operand, which is the description itself.
  llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, alignment});
  loop->replaceOperandWith(0, loop);
  repeat.setMetadata(llvm::LLVMContext::MD_loop, loop);
}

}  // namespace

LlvmEmitter::LlvmEmitter(llvm::Module& module, const tile::Kernel& kernel, const Fixed& fixed,
                         Isa isa)
    : module_(module),
      kernel_(kernel),
      fixed_(fixed),
      isa_(isa),
      ir_(module.getContext(), llvm::InstSimplifyFolder(module.getDataLayout())),
      values_(kernel.insts.size()),
      lanes_on_(kernel.insts.size()),
      loop_values_(kernel.blocks.size()),
      buffers_(kernel.buffers.size()) {}

llvm::Function* LlvmEmitter::emit(const std::string& name) {
  llvm::Type* pointer = ir_.getPtrTy();
  auto* type = llvm::FunctionType::get(
      ir_.getVoidTy(), {pointer, pointer, pointer, pointer, ir_.getInt64Ty(), ir_.getInt64Ty()},
      false);
  function_ = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_);
  function_->setDoesNotThrow();
  for (unsigned i : {kTable, kSlots, kSettings, kScratch}) {
    function_->addParamAttr(i, llvm::Attribute::NoAlias);
  }
  ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "", function_));

  for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
    const tile::KernelBuffer& buffer = kernel_.buffers[i];
    if (buffer.access == tile::Access::Scratch) {
      buffers_[i] = ir_.CreateInBoundsGEP(ir_.getInt8Ty(), function_->getArg(kScratch),
                                          emit_setting(inst_of(buffer.offset)));
    } else {
      Value* slot = ir_.CreateLoad(
          ir_.getInt32Ty(), ir_.CreateConstGEP1_64(ir_.getInt32Ty(), function_->getArg(kSlots), i));
      buffers_[i] =
          ir_.CreateLoad(pointer, ir_.CreateGEP(pointer, function_->getArg(kTable), slot));
    }
  }
  find_address_arithmetic();
  emit_block(kernel_.blocks.at(0));
  ir_.CreateRetVoid();
  return function_;
}

// Integers wrap, but sums and products that only ever form an address have no reason to.
void LlvmEmitter::find_address_arithmetic() {
  is_address_.assign(kernel_.insts.size(), true);
  for (const tile::Block& block : kernel_.blocks) {
    for (tile::Id id : block.yields) is_address_[id] = false;
  }
  for (auto id = static_cast<tile::Id>(kernel_.insts.size()) - 1; id >= 0; --id) {
    const Inst& inst = inst_of(id);
    const bool is_linear = inst.fn == Fn::Add || inst.fn == Fn::Sub || inst.fn == Fn::Mul;
    if (!is_linear || inst.type != tile::Type{DType::I64, 1}) is_address_[id] = false;
    if (is_address_[id] || inst.op == Op::Load || inst.op == Op::Prefetch) continue;
    for (size_t i = 0; i < inst.args.size(); ++i) {
      if (inst.op != Op::Store || i != 1) is_address_[inst.args[i]] = false;
    }
  }
}

llvm::Type* LlvmEmitter::type_of(tile::Type type) {
  llvm::Type* element = ir_.getIntNTy(type.dtype == DType::Bool ? 1 : 8 * size_of(type.dtype));
  if (type.dtype == DType::F32) element = ir_.getFloatTy();
  if (type.dtype == DType::F64) element = ir_.getDoubleTy();
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

llvm::Type* LlvmEmitter::memory_type_of(tile::Type type) {
  return type_of({type.dtype == DType::Bool ? DType::U8 : type.dtype, type.lanes});
}

llvm::Value* LlvmEmitter::from_bits(Value* bits, DType dtype) {
  llvm::Type* type = type_of({dtype, 1});
  return ir_.CreateBitCast(ir_.CreateTrunc(bits, ir_.getIntNTy(type->getScalarSizeInBits())), type);
}

llvm::Value* LlvmEmitter::stack_slot(llvm::Type* type) {
  return new llvm::AllocaInst(type, 0, nullptr, llvm::Align(16), "",
                              function_->getEntryBlock().begin());
}

void LlvmEmitter::emit_block(const tile::Block& block) {
  for (tile::Id id : block.body) values_[id] = emit_inst(id);
}

llvm::Value* LlvmEmitter::emit_inst(tile::Id id) {
  const Inst& inst = inst_of(id);
  switch (inst.op) {
    case Op::Literal: return from_bits(ir_.getInt64(inst.imm), inst.type.dtype);
    case Op::Setting: return emit_setting(inst);
    case Op::TaskBegin: return function_->getArg(kBegin);
    case Op::TaskEnd: return function_->getArg(kEnd);
    case Op::Apply: return emit_apply(id);
    case Op::Fma: return emit_fma(inst);
    case Op::AddProducts: return emit_add_products(inst);
    case Op::Divide: {
      // The division may have been hoisted out of a loop that a zero divisor would not enter.
      Value* one = llvm::ConstantInt::get(type_of(inst.type), 1);
      return ir_.CreateUDiv(arg(inst, 0), emit_pick(true, arg(inst, 1), one, DType::U64));
    }
    case Op::Greater:
    case Op::Lesser:
      return emit_pick(inst.op == Op::Greater, arg(inst, 0), arg(inst, 1), inst.type.dtype);
    case Op::Splat: return ir_.CreateVectorSplat(inst.type.lanes, arg(inst, 0));
    case Op::Lanes: {
      std::vector<uint32_t> numbers(inst.type.lanes);
      std::iota(numbers.begin(), numbers.end(), 0);
      return emit_cast(llvm::ConstantDataVector::get(ir_.getContext(), numbers), DType::I32,
                       inst.type.dtype);
    }
    case Op::Shuffle: return emit_shuffle(inst);
    case Op::Load: return emit_load(inst);
    case Op::Store: emit_store(inst); return nullptr;
    case Op::Prefetch: emit_prefetch(inst); return nullptr;
    case Op::Loop: loop_values_[inst.imm] = emit_loop(inst); return nullptr;
    case Op::If: loop_values_[inst.imm] = emit_branch(inst); return nullptr;
    case Op::Counter:
    case Op::Carried: return values_[id];
    case Op::LoopValue: return loop_values_[inst_of(inst.args[0]).imm][inst.imm];
  }
  return nullptr;
}

llvm::Value* LlvmEmitter::emit_setting(const Inst& inst) {
  const DType dtype = inst.type.dtype;
  if (const auto& value = fixed_.at(inst.imm)) return from_bits(ir_.getInt64(*value), dtype);
  Value* place = ir_.CreateConstGEP1_64(ir_.getInt64Ty(), function_->getArg(kSettings), inst.imm);
  llvm::LoadInst* load = ir_.CreateLoad(memory_type_of(inst.type), place);
  load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir_.getContext(), {}));
  return dtype == DType::Bool ? ir_.CreateIsNotNull(load) : load;
}

llvm::Value* LlvmEmitter::emit_shuffle(const Inst& inst) {
  const int first = inst_of(inst.args[0]).type.lanes;
  const int second = inst_of(inst.args[1]).type.lanes;
  const int width = std::max(first, second);
  // LLVM shuffles two vectors of one width.
  const auto widened = [&](Value* x, int lanes) {
    if (lanes == 1) return ir_.CreateVectorSplat(width, x);
    if (lanes == width) return x;
    std::vector<int> pattern(width, 0);
    std::iota(pattern.begin(), pattern.begin() + lanes, 0);
    return ir_.CreateShuffleVector(x, pattern);
  };
  Value* a = widened(arg(inst, 0), first);
  Value* b = widened(arg(inst, 1), second);
  if (inst.type.lanes == 1) {
    const int lane = inst.pattern[0];
    return lane < first ? ir_.CreateExtractElement(a, lane)
                        : ir_.CreateExtractElement(b, lane - first);
  }
  std::vector<int> pattern = inst.pattern;
  for (int& lane : pattern) lane += lane < first ? 0 : width - first;
  return ir_.CreateShuffleVector(a, b, pattern);
}

bool LlvmEmitter::calls_libm(const tile::Block& block) const {
  return std::any_of(block.body.begin(), block.body.end(),
                     [&](tile::Id id) { return needs_libm(inst_of(id)); });
}

LlvmEmitter::Values LlvmEmitter::initial_values(const Inst& inst) const {
  Values values;
  for (size_t i = tile::control_arguments(inst.op); i < inst.args.size(); ++i)
    values.push_back(values_[inst.args[i]]);
  return values;
}

LlvmEmitter::Values LlvmEmitter::emit_branch(const Inst& branch) {
  const tile::Block& block = kernel_.blocks[branch.imm];
  const Values carried = initial_values(branch);
  // A branch to libm is a function's way out for unusual arguments.
  return emit_if(
      arg(branch, 0), carried, [&] { return emit_trip(block, ir_.getInt64(0), carried); },
      calls_libm(block));
}

LlvmEmitter::Values LlvmEmitter::emit_loop(const Inst& loop) {
  const tile::Block& block = kernel_.blocks[loop.imm];
  Value* begin = arg(loop, 0);
  Value* end = arg(loop, 1);
  Value* step = arg(loop, 2);
  Values carried = initial_values(loop);
  const std::optional<int64_t> span = constant_of(ir_.CreateSub(end, begin));
  const std::optional<int64_t> stride = constant_of(step);
  if (span && *span <= 0) return carried;
  if (span && stride && *span <= *stride) return emit_trip(block, begin, carried);
  carried = emit_for(begin, end, step, carried, [&](Value* counter, const Values& in) {
    return emit_trip(block, counter, in);
  });
  carried.pop_back();
  return carried;
}

LlvmEmitter::Values LlvmEmitter::emit_trip(const tile::Block& block, Value* counter,
                                           const Values& carried) {
  values_[block.body[0]] = counter;
  for (size_t i = 0; i < carried.size(); ++i) values_[block.body[1 + i]] = carried[i];
  emit_block(block);
  Values next;
  for (tile::Id id : block.yields) next.push_back(values_[id]);
  return next;
}

LlvmEmitter::Values LlvmEmitter::emit_if(Value* condition, const Values& otherwise,
                                         llvm::function_ref<Values()> body, bool is_rare) {
  if (const auto known = constant_of(condition)) return *known != 0 ? body() : otherwise;
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  auto* inside = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
  auto* after = llvm::BasicBlock::Create(ir_.getContext());
  // Without weights LLVM takes a loop's guard for a coin toss, and inner loops for cold.
  llvm::MDBuilder weights(ir_.getContext());
  ir_.CreateCondBr(
      condition, inside, after,
      is_rare ? weights.createBranchWeights(1, 2000) : weights.createBranchWeights(8, 1));
  ir_.SetInsertPoint(inside);
  Values results = body();
  llvm::BasicBlock* last = ir_.GetInsertBlock();
  ir_.CreateBr(after);
  after->insertInto(function_);
  ir_.SetInsertPoint(after);
  for (size_t i = 0; i < results.size(); ++i) {
    llvm::PHINode* merged = ir_.CreatePHI(results[i]->getType(), 2);
    merged->addIncoming(otherwise[i], before);
    merged->addIncoming(results[i], last);
    results[i] = merged;
  }
  return results;
}

LlvmEmitter::Values LlvmEmitter::emit_for(Value* begin, Value* end, Value* step,
                                          const Values& initial,
                                          llvm::function_ref<Values(Value*, const Values&)> body) {
  Values state = initial;
  state.push_back(begin);
  return emit_if(ir_.CreateICmpSLT(begin, end), state, [&] {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    auto* head = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
    ir_.CreateBr(head);
    ir_.SetInsertPoint(head);
    // The folder would draw conclusions from an unfinished phi, so the body is built on loads,
    // of which it knows nothing, and the phis then take their place.
    Values current;
    for (Value* x : state)
      current.push_back(ir_.CreateLoad(x->getType(), function_->getArg(kTable)));
    Values next = body(current.back(), Values(current.begin(), current.end() - 1));
    next.push_back(ir_.CreateNSWAdd(current.back(), step));
    Value* again = ir_.CreateICmpSLT(next.back(), end);
    llvm::SmallVector<llvm::PHINode*, 16> phis;
    for (size_t i = 0; i < state.size(); ++i) {
      phis.push_back(llvm::PHINode::Create(state[i]->getType(), 2, "", head->begin()));
      phis[i]->addIncoming(state[i], before);
      phis[i]->addIncoming(next[i], ir_.GetInsertBlock());
    }
    // The unused loads are left for dead code elimination.
    for (size_t i = 0; i < state.size(); ++i) current[i]->replaceAllUsesWith(phis[i]);
    for (size_t i = 0; i < state.size(); ++i) next[i] = phis[i]->getIncomingValue(1);
    auto* exit = llvm::BasicBlock::Create(ir_.getContext(), "", function_);
    // A loop that carries values is the hot one, and must win its registers from those around it.
    llvm::BranchInst* repeat = ir_.CreateCondBr(
        again, head, exit,
        llvm::MDBuilder(ir_.getContext()).createBranchWeights(initial.empty() ? 8 : 1000, 1));
    if (!initial.empty() && repeat->getParent() == head) align_to_cache_line(*repeat);
    ir_.SetInsertPoint(exit);
    return next;
  });
}

}  // namespace headrace::codegen
