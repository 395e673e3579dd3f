#include "base/error.h"
#include "base/object.h"
#include "headrace/model.h"

namespace headrace {
namespace {

struct Foreign : Object {
  explicit Foreign(std::shared_ptr<void> object) : object(std::move(object)) {}
  std::shared_ptr<void> object;
};

}  // namespace

Tensor Fallback::wrap(DType dtype, std::shared_ptr<void> object) {
  return object_tensor(dtype, std::make_shared<Foreign>(std::move(object)));
}

std::shared_ptr<void> Fallback::unwrap(const Tensor& handle) {
  const std::span<ObjectPtr> objects = objects_of(handle);
  const auto* foreign = objects.size() == 1 ? dynamic_cast<Foreign*>(objects[0].get()) : nullptr;
  if (foreign == nullptr) {
    fail(ErrorCode::Unimplemented, "TensorFlow cannot be given a {} that headrace made",
         handle.dtype());
  }
  return foreign->object;
}

}  // namespace headrace
