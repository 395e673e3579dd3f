#include "base/versioned.h"

#include <utility>

namespace headrace {

ConstantPtr Versioned::of_variable(int variable, DType dtype, Shape shape, bool looks_learnt) {
  const auto recipe = std::make_shared<Versioned>();
  recipe->variable_ = variable;
  recipe->looks_learnt_ = looks_learnt;
  return std::make_shared<Constant>(dtype, std::move(shape), recipe);
}

ConstantPtr Versioned::derived(const ConstantPtr& from, Tensor room, Derive derive,
                               Workers& workers) {
  if (from->versioned() == nullptr) {
    derive(from->tensor(), room, workers);
    return make_constant(std::move(room));
  }
  const auto recipe = std::make_shared<Versioned>();
  recipe->variable_ = from->versioned()->variable_;
  recipe->from_ = from;
  recipe->derive_ = std::move(derive);
  recipe->dtype_ = room.dtype();
  recipe->shape_ = room.shape();
  recipe->kept_ = std::make_shared<const Tensor>(std::move(room));
  return std::make_shared<Constant>(recipe->dtype_, recipe->shape_, recipe);
}

void Versioned::fill(const Tensor& value, const Tensor& to, Workers& workers) const {
  const Versioned& earlier = *from_->versioned();
  if (!earlier.is_derived()) return derive_(value, to, workers);
  // A form that only leads to another is not kept.
  const Tensor between = Tensor::empty(earlier.dtype_, earlier.shape_);
  earlier.fill(value, between, workers);
  derive_(between, to, workers);
}

std::shared_ptr<const Tensor> Versioned::at(const Tensor& value, std::optional<uint64_t> version,
                                            Workers& workers) const {
  std::shared_ptr<const Tensor> room;
  {
    const std::lock_guard lock(mutex_);
    if (version && kept_version_ == version) return kept_;
    room = std::move(kept_);
    kept_version_.reset();
  }
  // A call that still runs on the last version keeps its elements.
  if (room.use_count() != 1) room = std::make_shared<const Tensor>(Tensor::empty(dtype_, shape_));
  // A count that is changed, unlike one that is read, orders this after that call's last reads.
  std::shared_ptr<const Tensor> result = room;
  room.reset();
  fill(value, *result, workers);
  const std::lock_guard lock(mutex_);
  room = std::exchange(kept_, result);
  kept_version_ = version;
  return result;
}

}  // namespace headrace
