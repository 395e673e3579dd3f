#pragma once

// Singular vectors and general eigenvectors are defined only up to a sign or a phase, which each
// method picks in its own way. TensorFlow's come from Eigen, so these use Eigen too, and give the
// same ones. They take batches of float64 or complex128.

#include "kernels/support.h"

namespace headrace::kernels {

/// The longest shorter side at which `svd_through_eigen` gives TensorFlow's vectors for a matrix
/// that had this dtype. Beyond it, TensorFlow's own signs hang on its rounding.
int64_t longest_side_with_known_signs(DType dtype);

/// Gives float64 singular values, and U and V in the outputs' shapes.
void svd_through_eigen(Inputs in, Outputs out, Workers& workers);
/// Gives complex128 eigenvalues, and vectors if there is an output for them.
void general_eigen(Inputs in, Outputs out, Workers& workers);

}  // namespace headrace::kernels
