#pragma once

#include <optional>
#include <string_view>

#include "interpreter.h"

namespace headrace::python {

/// A tensor, and the Python object whose memory it may borrow.
struct Borrowed {
  Tensor tensor;
  nb::object keeper;
};

/// Loads NumPy's C API. Call it once, before anything else in this header.
void import_numpy();

/// Views a dense array in place, and copies anything else that NumPy can read as an array.
/// `wanted` settles what a list leaves open: the dtype of no elements, and text. `name` is for
/// errors.
Borrowed from_numpy(nb::handle value, std::optional<DType> wanted, std::string_view name);

/// An array that takes over the tensor's elements. Strings become `bytes` objects.
nb::object to_numpy(const Tensor& tensor);

/// The `numpy.dtype` of what `to_numpy` returns.
nb::object numpy_dtype(DType dtype);

}  // namespace headrace::python
