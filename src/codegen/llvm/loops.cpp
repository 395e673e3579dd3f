#include "codegen/llvm/loops.h"

#include <llvm/CodeGen/MachineScheduler.h>
#include <llvm/IR/IRBuilder.h>

#include <map>

namespace headrace::codegen {
namespace {

constexpr int kVectorsInATile = 6;

llvm::BinaryOperator* as_sum(llvm::Value* value) {
  auto* sum = llvm::dyn_cast<llvm::BinaryOperator>(value);
  return sum != nullptr && sum->getOpcode() == llvm::Instruction::Add ? sum : nullptr;
}

// Moves the constant terms of `index` to `offset`.
llvm::Value* without_constants(llvm::Value* index, int64_t& offset) {
  while (llvm::BinaryOperator* sum = as_sum(index)) {
    const int side = llvm::isa<llvm::ConstantInt>(sum->getOperand(0)) ? 0 : 1;
    const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(sum->getOperand(side));
    if (constant == nullptr) break;
    offset += constant->getSExtValue();
    index = sum->getOperand(1 - side);
  }
  return index;
}

class Scheduler final : public llvm::ScheduleDAGMILive {
 public:
  explicit Scheduler(llvm::MachineSchedContext* context)
      : ScheduleDAGMILive(context, std::make_unique<llvm::GenericScheduler>(context)) {}

  void schedule() override {
    if (!carries_tile()) ScheduleDAGMILive::schedule();
  }

 private:
  bool carries_tile() const {
    const llvm::BasicBlock* block = BB->getBasicBlock();
    if (block == nullptr || !BB->isSuccessor(BB)) return false;
    return llvm::count_if(block->phis(), [](const llvm::PHINode& phi) {
             return phi.getType()->isVectorTy();
           }) >= kVectorsInATile;
  }
};

}  // namespace

void hoist_addresses(llvm::Function& function) {
  std::vector<llvm::GetElementPtrInst*> addresses;
  for (llvm::BasicBlock& block : function) {
    for (llvm::Instruction& inst : block) {
      auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&inst);
      if (address != nullptr && address->getNumIndices() == 1 && !address->getType()->isVectorTy())
        addresses.push_back(address);
    }
  }
  std::map<std::tuple<llvm::Value*, llvm::Value*, llvm::Type*>, llvm::Value*> hoisted;
  for (llvm::GetElementPtrInst* address : addresses) {
    int64_t offset = 0;
    llvm::BinaryOperator* sum = as_sum(without_constants(address->getOperand(1), offset));
    if (sum == nullptr) continue;
    const auto is_outer = [&](int side) {
      const auto* inst = llvm::dyn_cast<llvm::Instruction>(sum->getOperand(side));
      return inst != nullptr && inst->getParent() != sum->getParent();
    };
    if (is_outer(0) == is_outer(1)) continue;
    const int side = is_outer(0) ? 0 : 1;
    auto* outer =
        llvm::dyn_cast<llvm::Instruction>(without_constants(sum->getOperand(side), offset));
    llvm::Value* inner = without_constants(sum->getOperand(1 - side), offset);
    auto* base = llvm::dyn_cast<llvm::Instruction>(address->getPointerOperand());
    if (outer == nullptr || outer->getParent() == address->getParent() || base == nullptr ||
        !base->getParent()->isEntryBlock())
      continue;

    llvm::Type* element = address->getSourceElementType();
    llvm::Value*& pointer = hoisted[{base, outer, element}];
    if (pointer == nullptr)
      pointer =
          llvm::IRBuilder<>(outer->getParent()->getTerminator()).CreateGEP(element, base, outer);
    llvm::IRBuilder<> here(address);
    address->replaceAllUsesWith(
        here.CreateGEP(element, here.CreateGEP(element, pointer, inner), here.getInt64(offset)));
  }
}

void register_scheduler() {
  static const llvm::MachineSchedRegistry entry(
      "headrace", "", [](llvm::MachineSchedContext* context) -> llvm::ScheduleDAGInstrs* {
        return new Scheduler(context);
      });
}

}  // namespace headrace::codegen
