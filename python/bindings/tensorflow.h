#pragma once

#include "interpreter.h"

// TensorFlow is reached through callables that `headrace._tensorflow.bridge` hands over, so the
// extension does not link to it. Everything here needs the GIL.

namespace headrace::python {

bool is_eager_tensor(nb::handle value);
bool holds_strings(nb::handle eager);

/// Converts between a plain dtype and TensorFlow's number for it. Any other is Unimplemented.
DType plain_dtype(int datatype);
int datatype_of(DType dtype);

bool same_buffer(const Tensor& a, const Tensor& b);

/// Shares the elements of an eager tensor, which must not be written. Strings are copied, and a
/// resource or a variant becomes a handle that only `to_tensorflow` can open. A quantised tensor
/// becomes one of the integers that it is stored as.
Tensor from_tensorflow(nb::handle eager);

/// An eager tensor that shares the elements if it can. They must not be written afterwards.
nb::object to_tensorflow(const Tensor& tensor);

/// Runs an op or a function eagerly, and returns the list of its results. No Python code runs, so
/// no signal handler can raise between two of these calls.
nb::object execute(nb::handle op, nb::handle inputs, nb::handle attributes, size_t results);
/// The values of variables. `attributes` are those of `_ReadVariablesOp`: "N" and then "dtypes".
nb::object read_variables(const nb::list& handles, nb::handle attributes);

/// Waits for the ops that this thread has started, which matters if execution is asynchronous.
void wait_for_pending_ops();

}  // namespace headrace::python
