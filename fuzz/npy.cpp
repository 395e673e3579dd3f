// .npy and .npz files. Whatever is read must be written, and read back the same.

#include "formats/tensors/npy.h"

#include "base/elements.h"
#include "formats/tensors/tensor_file.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  const std::vector<TensorSpec> inputs = {{"x"}, {.name = "y", .required = false}};
  const NamedTensors read = formats::parse_tensor_file(bytes, "file.npy", inputs, {});
  const NamedTensors again = must_accept([&] {
    return formats::parse_tensor_file(formats::serialize_npz(read), "file.npz", inputs, {});
  });
  for (const auto& [name, tensor] : read) {
    HR_ASSERT(tensor.dtype() == DType::BF16 || identical(tensor, again.at(name)));
  }
}
