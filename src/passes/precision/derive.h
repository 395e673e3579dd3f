#pragma once

// Constants that follow from a layer's weights. Each is made once for a model, or once for each
// value of a variable.

#include "ir/build.h"
#include "passes/passes.h"
#include "passes/precision/matrix.h"

namespace headrace::passes {

using Derivation = DerivedConstants::Derivation;

/// Whether `x` is a constant, versioned or not, or a view of one that repeats no element.
bool is_weight(ir::Value x);

using Fill = std::function<void(const Matrix& weights, std::span<const Tensor> results, Workers&)>;
/// The constants of `types` that `fill` makes from a weight, whose last axis is its columns.
ir::Values derive(ir::Value weight, Derivation kind, const std::vector<ir::Type>& types,
                  const Fill& fill, PassContext& context);

/// The `count` constants that `make` gives for a known value. It is called only if one is missing.
std::vector<ConstantPtr> remembered(ir::Value known, Derivation kind, size_t count,
                                    const std::function<std::vector<Tensor>()>& make,
                                    PassContext& context);

/// The elements of a weight that is not versioned.
Matrix matrix_of(ir::Value weight, Workers& workers);

/// A float weight in float16 or bfloat16.
ir::Value rounded_to(DType half, ir::Value weight, PassContext& context);

}  // namespace headrace::passes
