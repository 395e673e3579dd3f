#include "runtime/frame.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"

namespace headrace::runtime {
namespace {

Tensor owning(DType dtype, Shape shape, std::shared_ptr<void> memory) {
  void* start = memory.get();
  return Tensor::borrow(dtype, std::move(shape), start, std::move(memory));
}

}  // namespace

void CallSizes::follow(int definition) const {
  if (!program->run_after(definition, registers))
    fail(ErrorCode::ResourceExhausted, "the call needs more memory than there is");
}

Tensor new_buffer(DType dtype, Shape shape) {
  if (!is_plain(dtype)) return Tensor::empty(dtype, std::move(shape));
  std::shared_ptr<void> memory = allocate_recycled(element_count(shape) * size_of(dtype));
  return owning(dtype, std::move(shape), std::move(memory));
}

Tensor new_guarded_buffer(DType dtype, Shape shape) {
  if (guard_mode() == Guard::None || !is_plain(dtype)) return new_buffer(dtype, std::move(shape));
  std::shared_ptr<void> memory =
      allocate_guarded(element_count(shape) * size_of(dtype), guard_mode());
  return owning(dtype, std::move(shape), std::move(memory));
}

bool has_shape(const Tensor& tensor, std::span<const Size> shape, const int64_t* registers) {
  return std::ranges::equal(tensor.shape(), shape, [&](int64_t extent, const Size& size) {
    return extent == size.in(registers);
  });
}

Frame::Frame(const Plan& plan, void* memory, const int64_t* registers, void* const* weights)
    : table_(static_cast<void**>(memory)), weights_(weights), held_(plan.holders) {
  const Guard guard = guard_mode();
  for (const Placed& buffer : plan.placed) {
    table_[buffer.slot] =
        guard == Guard::None
            ? static_cast<char*>(memory) + buffer.offset.in(registers)
            : owned_.emplace_back(allocate_guarded(buffer.bytes.in(registers), guard)).get();
  }
  for (const Plan::Fixed& constant : plan.constants) table_[constant.slot] = constant.address;
  for (const Plan::Weight& weight : plan.weights) table_[weight.slot] = weights[weight.index];
  for (const Operand& buffer : plan.constructed) {
    const Tensor tensor = Tensor::empty(buffer.dtype, shape_in(buffer.shape, registers));
    table_[buffer.slot] = tensor.raw();
    owned_.push_back(tensor.owner());
  }
}

Frame::Frame(const Nested& nested, const Frame& caller, Slot memory, const int64_t* registers)
    : Frame(*nested.plan, caller.table_[memory], registers, caller.weights_) {
  for (size_t i = 0; i < nested.bindings.size(); ++i) {
    if (nested.bindings[i] >= 0) table_[i] = caller.table_[nested.bindings[i]];
  }
}

void Frame::hold(const Held& place, Tensor tensor) {
  table_[place.operand.slot] = tensor.raw();
  held_[place.holder] = std::move(tensor);
}

void Frame::place(const PlaceStep& step, const int64_t* registers) {
  for (int holder : step.released) held_[holder] = {};
  for (const Held& buffer : step.tensors) {
    const Operand& operand = buffer.operand;
    hold(buffer, new_guarded_buffer(operand.dtype, shape_in(operand.shape, registers)));
  }
  if (step.placed.empty()) return;
  Tensor& block = held_[step.holder];
  if (const Guard guard = guard_mode(); guard != Guard::None) {
    const auto pages = std::make_shared<std::vector<std::shared_ptr<void>>>();
    for (const Placed& buffer : step.placed)
      table_[buffer.slot] =
          pages->emplace_back(allocate_guarded(buffer.bytes.in(registers), guard)).get();
    block = owning(DType::U8, {0}, pages);
    return;
  }
  if (const int64_t bytes = step.bytes.in(registers); block.size() < bytes) {
    // A block that was outgrown once is likely to be outgrown again.
    const int64_t room = std::max(bytes, block.size() + block.size() / 2);
    block = {};
    block = new_buffer(DType::U8, {room});
  }
  for (const Placed& buffer : step.placed)
    table_[buffer.slot] = static_cast<char*>(block.raw()) + buffer.offset.in(registers);
}

void Frame::adopt(const Finding& finding, std::span<Tensor> results, const CallSizes& sizes) {
  for (const Finding::Symbol& symbol : finding.symbols) {
    const Tensor& result = results[symbol.result];
    HR_ASSERT(symbol.axis < result.rank() && result.shape()[symbol.axis] >= symbol.least);
    symbol.size.set(sizes.registers, result.shape()[symbol.axis]);
  }
  sizes.follow(finding.definition);
  for (size_t r = 0; r < results.size(); ++r) {
    const Operand& operand = finding.results[r].operand;
    Tensor& result = results[r];
    HR_ASSERT(result.defined() && result.dtype() == operand.dtype &&
              has_shape(result, operand.shape, sizes.registers));
    // A result without an owner is part of an input, whose buffer may be reused.
    if (!result.owner() || guard_mode() != Guard::None) {
      Tensor copy = new_guarded_buffer(result.dtype(), result.shape());
      copy_elements(copy, 0, result, 0, result.size());
      result = std::move(copy);
    }
    hold(finding.results[r], std::move(result));
  }
}

}  // namespace headrace::runtime
