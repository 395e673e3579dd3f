#include "serve/models/batch.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"

namespace headrace::serve {

int64_t rows_of(const Tensors& inputs) {
  const auto has_common_rows = [&](const Tensor& input) {
    return input.defined() && input.rank() > 0 && input.shape()[0] == inputs[0].shape()[0];
  };
  return !inputs.empty() && std::ranges::all_of(inputs, has_common_rows) ? inputs[0].shape()[0] : 0;
}

bool have_like_rows(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.dtype() == y.dtype() && std::equal(x.shape().begin() + 1, x.shape().end(),
                                                y.shape().begin() + 1, y.shape().end());
  });
}

Tensors joined_rows(std::span<const Tensors* const> requests) {
  int64_t rows = 0;
  for (const Tensors* request : requests) rows += rows_of(*request);
  Tensors joined;
  for (const Tensor& first : *requests[0]) {
    Shape shape = first.shape();
    shape[0] = rows;
    const Tensor whole = Tensor::empty(first.dtype(), std::move(shape));
    int64_t filled = 0;
    for (const Tensors* request : requests) {
      const Tensor& part = (*request)[joined.size()];
      copy_elements(whole, filled, part, 0, part.size());
      filled += part.size();
    }
    joined.push_back(whole);
  }
  return joined;
}

Tensors some_rows(const Tensors& outputs, int64_t first, int64_t count) {
  Tensors parts;
  parts.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    HR_ASSERT(output.rank() > 0 && first + count <= output.dim(0));
    Shape shape = output.shape();
    const size_t row_bytes = output.bytes() / shape[0];
    shape[0] = count;
    parts.push_back(Tensor::borrow(output.dtype(), std::move(shape),
                                   static_cast<char*>(output.raw()) + first * row_bytes,
                                   output.owner()));
  }
  return parts;
}

}  // namespace headrace::serve
