#include "runtime/resized_loop.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"

namespace headrace::runtime {

ResizedLoop::ResizedLoop(const LoopStep& loop, Frame& caller, Frame& body, const CallSizes& sizes)
    : loop_(loop),
      caller_(caller),
      body_(body),
      sizes_(sizes),
      states_(loop.resized.size()),
      next_sizes_(loop.carried.size()) {
  for (const LoopStep::CarriedSize& size : loop.carried)
    size.symbol.set(sizes.registers, size.first.in(sizes.registers));
  sizes.follow(loop.definition);
  for (size_t i = 0; i < states_.size(); ++i)
    move_in(i, caller.borrow(loop.resized[i].initial, sizes.registers));
}

void ResizedLoop::move_in(size_t index, const Tensor& contents) {
  const LoopStep::Resized& state = loop_.resized[index];
  const Operand& operand = state.last.operand;
  Tensor room = new_guarded_buffer(operand.dtype, shape_in(operand.shape, sizes_.registers));
  // A store is longer than what it held along one axis, and equal along the others.
  const Shape& shape = contents.shape();
  const auto axis = std::ranges::mismatch(shape, room.shape()).in1 - shape.begin();
  HR_ASSERT(axis == contents.rank() || (state.is_store && shape[axis] < room.shape()[axis]));
  const int64_t rows = axis == contents.rank() ? 1 : element_count(std::span(shape).first(axis));
  for (int64_t row = 0; row < rows && contents.size() > 0; ++row) {
    const int64_t run = contents.size() / rows;
    copy_elements(room, row * (room.size() / rows), contents, row * run, run);
  }
  body_.table()[state.position] = room.raw();
  states_[index] = std::move(room);
}

void ResizedLoop::advance() {
  // One size may be the next value of another, so all are read before any is set.
  for (size_t i = 0; i < next_sizes_.size(); ++i)
    next_sizes_[i] = loop_.carried[i].next.in(sizes_.registers);
  for (size_t i = 0; i < next_sizes_.size(); ++i)
    loop_.carried[i].symbol.set(sizes_.registers, next_sizes_[i]);
  sizes_.follow(loop_.definition);
  for (size_t i = 0; i < states_.size(); ++i) {
    const LoopStep::Resized& state = loop_.resized[i];
    if (!state.is_store) {
      states_[i] = body_.take(loop_.body.plan->result_holders[state.position + 1]);
      body_.table()[state.position] = states_[i].raw();
    }
    if (has_shape(states_[i], state.last.operand.shape, sizes_.registers)) continue;
    HR_ASSERT(state.is_store);
    move_in(i, std::exchange(states_[i], {}));
  }
}

void ResizedLoop::finish() {
  for (size_t i = 0; i < states_.size(); ++i)
    caller_.hold(loop_.resized[i].last, std::move(states_[i]));
}

}  // namespace headrace::runtime
