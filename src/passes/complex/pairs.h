#pragma once

// The memory of a complex tensor of shape [...] is also that of a real tensor of shape [..., 2],
// which is called its pairs. Nothing here copies an element.

#include <vector>

#include "ir/graph.h"

namespace headrace::passes {

/// The type of the pairs. A type that is not complex stays as it is.
ir::Type paired(ir::Type type);
/// The same for a tensor.
Tensor paired(const Tensor& tensor);
/// The complex tensor whose pairs these are.
Tensor unpaired(const Tensor& pairs);

/// Which of some inputs or outputs are complex.
using ComplexFlags = std::vector<bool>;

/// A routine that takes and gives pairs where `routine` has complex tensors.
Routine on_pairs(const Routine& routine, ComplexFlags inputs, ComplexFlags outputs);

}  // namespace headrace::passes
