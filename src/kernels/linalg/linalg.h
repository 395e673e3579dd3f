#pragma once

// Linear algebra on batches of matrices, which are the last two axes of each tensor. Floats are
// float64 or complex128 unless stated, and the caller has checked the shapes.
//
// Those that take Inputs poll only between matrices. Call them through `run_batch_abandonably`.

#include "kernels/support.h"

namespace headrace::kernels {

/// Reads the lower triangle. If a matrix is not positive definite, its factor's triangle is NaN.
void cholesky(Inputs in, Outputs out, Workers& workers);
/// Gives both factors in one matrix, and the int64 row order. Throws if a matrix is singular.
void lu(Inputs in, Outputs out, Workers& workers);
/// Gives the determinant's sign, and the logarithm of its magnitude in the same dtype.
void log_determinant(Inputs in, Outputs out, Workers& workers);
/// Throws if a matrix is singular.
void solve(Inputs in, Outputs out, Workers& workers);
/// The outputs' shapes say whether Q is square.
void qr(Inputs in, Outputs out, Workers& workers);
/// Gives float64 singular values, and U and V if there are outputs for them, in those shapes.
void svd(Inputs in, Outputs out, Workers& workers);
/// Reads the lower triangle. Gives float64 eigenvalues, and vectors if there is an output for them.
void hermitian_eigen(Inputs in, Outputs out, Workers& workers);
/// Gives complex128 eigenvalues, and vectors if there is an output for them.
void general_eigen(Inputs in, Outputs out, Workers& workers);

// These two take complex128 only.

void matrix_square_root(Inputs in, Outputs out, Workers& workers);
void matrix_logarithm(Inputs in, Outputs out, Workers& workers);

// These take float32 and complex64 too.

/// Solves for `right`, [..., n, k]. Row i of `rows`, [..., n, width], holds a triangular matrix's
/// row: all of it, or if `banded` the cells that end (if `lower`) or start at the diagonal.
void triangular_solve(const Tensor& rows, const Tensor& right, const Tensor& result, bool lower,
                      bool banded, Workers& workers);

enum class Pivoting : uint8_t { None, Partial, PartialWithPerturbation };
/// `diagonals` is [..., 3, n]: those above, on and below the main one. A singular system gives NaN.
void tridiagonal_solve(const Tensor& diagonals, const Tensor& right, const Tensor& result,
                       Pivoting pivoting, Workers& workers);

}  // namespace headrace::kernels
