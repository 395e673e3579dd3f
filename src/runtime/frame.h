#pragma once

// The memory of one run of a plan, and the sizes that it finds on the way.

#include <utility>

#include "runtime/plan.h"

namespace headrace::runtime {

/// The values of a call's sizes, which its nested plans share.
struct CallSizes {
  const SizeProgram* program;
  int64_t* registers;

  /// Computes what follows from a definition whose symbols have just been set.
  void follow(int definition) const;
};

/// A plan's table of addresses, laid over `memory`. The caller fills in arguments and results.
class Frame {
 public:
  Frame(const Plan& plan, void* memory, const int64_t* registers, void* const* weights);
  /// For a nested plan, whose memory is the buffer `memory` of its caller.
  Frame(const Nested& nested, const Frame& caller, Slot memory, const int64_t* registers);

  void** table() const { return table_; }
  /// As in Invocation.
  void* const* weights() const { return weights_; }
  Tensor borrow(const Operand& operand, const int64_t* registers) const {
    return Tensor::borrow(operand.dtype, shape_in(operand.shape, registers), table_[operand.slot]);
  }

  void place(const PlaceStep& step, const int64_t* registers);
  /// Takes over a step's results, and sets its symbols from their shapes.
  void adopt(const Finding& finding, std::span<Tensor> results, const CallSizes& sizes);
  void hold(const Held& place, Tensor tensor);
  Tensor take(int holder) { return std::exchange(held_[holder], {}); }

 private:
  void** table_;
  void* const* weights_;
  std::vector<std::shared_ptr<void>> owned_;
  std::vector<Tensor> held_;
};

/// A tensor for generated code to fill.
Tensor new_buffer(DType dtype, Shape shape);
/// The same, with a guard page if those are on.
Tensor new_guarded_buffer(DType dtype, Shape shape);
bool has_shape(const Tensor& tensor, std::span<const Size> shape, const int64_t* registers);

}  // namespace headrace::runtime
