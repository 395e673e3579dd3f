#include "base/constant.h"

#include <atomic>

#include "base/error.h"
#include "base/fork.h"
#include "base/memory.h"

namespace headrace {
namespace {

uint64_t next_constant_id() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

}  // namespace

Constant::Constant(Tensor tensor)
    : dtype_(tensor.dtype()),
      shape_(tensor.shape()),
      id_(next_constant_id()),
      held_(tensor.owner() ? std::move(tensor) : tensor.clone()),
      last_owner_(held_.owner()),
      last_data_(held_.raw()) {
  return_pages_when_freed(held_.owner());
}

Constant::Constant(DType dtype, Shape shape, std::shared_ptr<const Versioned> versioned)
    : dtype_(dtype),
      shape_(std::move(shape)),
      id_(next_constant_id()),
      versioned_(std::move(versioned)) {}

Tensor Constant::tensor() const {
  HR_ASSERT(!versioned_);
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  if (held_.defined()) return held_;
  if (auto owner = last_owner_.lock()) return Tensor::borrow(dtype_, shape_, last_data_, owner);
  Tensor rebuilt = rebuild_();
  last_owner_ = rebuilt.owner();
  last_data_ = rebuilt.raw();
  return rebuilt;
}

void Constant::release(std::function<Tensor()> rebuild) const {
  // The elements are freed after the lock, since their owner may run the caller's code.
  Tensor released;
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  if (!held_.defined()) return;
  rebuild_ = std::move(rebuild);
  std::swap(held_, released);
}

ConstantPtr make_constant(Tensor tensor) { return std::make_shared<Constant>(std::move(tensor)); }

}  // namespace headrace
