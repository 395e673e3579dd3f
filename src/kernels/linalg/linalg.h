#pragma once

// Linear algebra on batches of matrices, which are the last two axes of each tensor. Unless stated,
// the tensors have one dtype, which is float32, float64 or one of their complex types. The caller
// has checked the shapes.

#include "kernels/support.h"

namespace headrace::kernels {

/// Reads the lower triangle. If a matrix is not positive definite, its factor's triangle is NaN.
void cholesky(Inputs in, Outputs out, Workers& workers);
/// Takes triangles, of which it reads the `lower` or the upper one, and right-hand sides.
void triangular_solve(Inputs in, Outputs out, Workers& workers, bool lower, bool adjoint);
/// Gives both factors in one matrix, and the int64 row order. Throws if a matrix is singular.
void lu(Inputs in, Outputs out, Workers& workers);
/// Gives the determinant's sign, and the logarithm of its magnitude in float64.
void log_determinant(Inputs in, Outputs out, Workers& workers);
/// Takes matrices and right-hand sides, or matrices alone to invert them. Throws if one is
/// singular.
void solve(Inputs in, Outputs out, Workers& workers, bool adjoint);
/// Takes finite matrices of any rank and right-hand sides, and gives the shortest best solutions.
void least_squares(Inputs in, Outputs out, Workers& workers);
/// The outputs' shapes say whether Q is square.
void qr(Inputs in, Outputs out, Workers& workers);
/// Gives singular values, and U and V if there are outputs for them, in those shapes.
void svd(Inputs in, Outputs out, Workers& workers);
/// Reads the lower triangle. Gives eigenvalues, and vectors if there is an output for them.
void hermitian_eigen(Inputs in, Outputs out, Workers& workers);

/// Solves for `right`, [..., n, k]. Row i of `rows`, [..., n, width], holds the cells of a
/// triangular matrix's row that end (if `lower`) or start at the diagonal.
void banded_solve(const Tensor& rows, const Tensor& right, const Tensor& result, bool lower,
                  Workers& workers);

enum class Pivoting : uint8_t { None, Partial, PartialWithPerturbation };
/// `diagonals` is [..., 3, n]: those above, on and below the main one. A singular system gives NaN.
void tridiagonal_solve(const Tensor& diagonals, const Tensor& right, const Tensor& result,
                       Pivoting pivoting, Workers& workers);

// These two take float64 or complex128, and give complex128.

void matrix_square_root(Inputs in, Outputs out, Workers& workers);
void matrix_logarithm(Inputs in, Outputs out, Workers& workers);

}  // namespace headrace::kernels
