#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/Analysis/InstSimplifyFolder.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "codegen/structure.h"

namespace headrace::codegen {

/// Translates a kernel to LLVM IR that needs no optimiser: the tile builder has hoisted and shared
/// values, and this folds the compiled-in settings  as it goes.
///
/// A bool is an i1, and float16 and bfloat16 are their bits as an i16.
class LlvmEmitter {
 public:
  LlvmEmitter(llvm::Module& module, const tile::Kernel& kernel, const Fixed& fixed, Isa isa);
  llvm::Function* emit(const std::string& name);

 private:
  using Value = llvm::Value;
  using Values = llvm::SmallVector<Value*, 16>;
  using Inst = tile::Inst;
  using Fn = ir::Fn;

  // Control flow and the walk over instructions: emitter.cpp.
  void find_address_arithmetic();
  void emit_block(const tile::Block& block);
  Value* emit_inst(tile::Id id);
  Value* emit_setting(const Inst& inst);
  Value* emit_shuffle(const Inst& inst);
  Values emit_loop(const Inst& loop);
  Values emit_branch(const Inst& branch);
  Values initial_values(const Inst& inst) const;
  Values emit_trip(const tile::Block& block, Value* counter, const Values& carried);
  /// Runs `body` once if `condition` holds. Gives its values, or else `otherwise`.
  Values emit_if(Value* condition, const Values& otherwise, llvm::function_ref<Values()> body,
                 bool is_rare = false);
  /// for (i = begin; i < end; i += step). Gives the carried values, and then the counter.
  Values emit_for(Value* begin, Value* end, Value* step, const Values& initial,
                  llvm::function_ref<Values(Value*, const Values&)> body);
  bool calls_libm(const tile::Block& block) const;

  llvm::Type* type_of(tile::Type type);
  llvm::Type* memory_type_of(tile::Type type);
  Value* from_bits(Value* bits, DType dtype);
  Value* stack_slot(llvm::Type* type);
  const Inst& inst_of(tile::Id id) const { return kernel_.insts[id]; }
  Value* arg(const Inst& inst, int i) const { return values_[inst.args[i]]; }

  // Scalar functions: arithmetic.cpp.
  Value* emit_apply(tile::Id id);
  Value* emit_float(const Inst& inst);
  Value* emit_integer(const Inst& inst, bool cannot_wrap);
  Value* emit_extremum(const Inst& inst);
  Value* emit_division(Fn fn, Value* a, Value* b, bool has_sign);
  Value* emit_integer_power(Value* base, Value* exponent, bool has_sign);
  Value* emit_libm(const Inst& inst);
  Value* emit_fma(const Inst& inst);
  Value* emit_pick(bool greater, Value* a, Value* b, DType dtype);
  Value* emit_cast(Value* x, DType from, DType to);
  Value* truncate_float(Value* x, int bits);
  Value* widen_half(Value* x, DType dtype);
  Value* narrow_to_half(Value* x, DType dtype);
  bool needs_libm(const Inst& inst) const;

  // Products of narrow numbers: products.cpp.
  Value* emit_add_products(const Inst& inst);
  Value* add_products_in_register(Feature instruction, Value* a, Value* b, Value* sums);

  // Masks and memory: memory.cpp.
  /// For a mask of the form `lanes < n`, the number of lanes that are on, as an i64; else null.
  Value* leading_lanes(const Inst& mask);
  Value* emit_leading_mask(Value* count, int lanes);
  /// The mask `id`, in the form that is cheapest beside lanes of `dtype`.
  Value* mask_for(tile::Id id, DType dtype);
  Value* address(const Inst& inst, Value* index, bool in_bounds);
  Value* address_in_row(const Inst& load);
  bool has_masked_moves(tile::Type type) const;
  Value* emit_load(const Inst& inst);
  Value* emit_masked_load(const Inst& inst);
  Value* emit_gather(const Inst& inst);
  void emit_store(const Inst& inst);
  void emit_masked_store(const Inst& inst, Value* value);
  void emit_scatter(const Inst& inst, Value* value);
  void emit_prefetch(const Inst& inst);
  Value* all_lanes_on(tile::Id mask);
  void copy_masked(tile::Id mask, llvm::Type* element, Value* from, Value* to);

  llvm::Module& module_;
  const tile::Kernel& kernel_;
  const Fixed& fixed_;
  Isa isa_;
  llvm::IRBuilder<llvm::InstSimplifyFolder> ir_;
  llvm::Function* function_ = nullptr;
  std::vector<Value*> values_;
  std::vector<Value*> lanes_on_;     ///< For each mask, what `leading_lanes` gave.
  std::vector<Values> loop_values_;  ///< For each block.
  std::vector<Value*> buffers_;
  std::vector<bool> is_address_;  ///< Whether an instruction feeds nothing but addresses.
  llvm::DenseMap<std::pair<Value*, size_t>, Value*> wide_masks_;
  llvm::DenseMap<std::pair<Value*, int64_t>, Value*> rows_;  ///< By first index and buffer.
};

}  // namespace headrace::codegen
