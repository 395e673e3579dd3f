#pragma once

#include <span>
#include <vector>

#include "arrays.h"

namespace headrace::python {

/// Cuts arrays that share their first extent into batches. Only its constructor and its destructor
/// need the GIL.
class Batches {
 public:
  /// `order` is None, or an int64 array of the rows in the order in which they are wanted.
  Batches(const nb::list& arrays, nb::handle order, int64_t batch_size);

  size_t arrays() const { return arrays_.size(); }
  /// The number of batches, of which the last may be short.
  int64_t count() const { return (rows_ + batch_size_ - 1) / batch_size_; }
  /// Sets one tensor for each array. They are valid until the next call.
  void cut(int64_t index, std::span<Tensor> batch);

 private:
  std::vector<Borrowed> arrays_;
  Tensor order_;
  /// Where shuffled rows are gathered.
  std::vector<Tensor> buffers_;
  int64_t rows_ = 0;
  int64_t batch_size_;
};

/// Joins tensors along their first axis. Throws unless they agree in all else.
Tensor concatenate(std::span<const Tensor> parts);

}  // namespace headrace::python
