#include "headrace/variable.h"

#include "engine/state/cell.h"

namespace headrace {
namespace {

void replace(engine::Cell& cell, Tensor value, bool is_writable) {
  const bool is_copied = value.defined() && !value.owner();
  // The old value is freed after the lock, since its owner may run the caller's code.
  engine::StoredValue buffer{is_copied ? value.clone() : std::move(value),
                             is_writable || is_copied};
  const std::lock_guard lock(cell.mutex);
  const ForkDelay no_fork;
  buffer.version = cell.buffer.version + 1;
  std::swap(cell.buffer, buffer);
  ++cell.version;
}

}  // namespace

Variable::Variable() : cell_(std::make_shared<engine::Cell>()) {}

Variable::Variable(Tensor value) : Variable() { assign(std::move(value)); }

Tensor Variable::read() const {
  const std::lock_guard lock(cell_->mutex);
  return cell_->buffer.tensor;
}

void Variable::assign(Tensor value) const {
  replace(*cell_, std::move(value), /*is_writable=*/false);
}

void Variable::donate(Tensor value) const {
  replace(*cell_, std::move(value), /*is_writable=*/true);
}

uint64_t Variable::version() const { return cell_->version; }

}  // namespace headrace
