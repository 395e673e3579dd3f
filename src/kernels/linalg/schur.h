#pragma once

// The Schur form of a general matrix, in complex128: matrix = unitary * triangle *
// adjoint(unitary).

#include <optional>
#include <vector>

#include "kernels/linalg/blocks.h"

namespace headrace::kernels {

using Complex = std::complex<double>;

/// A square matrix that owns its cells, which are stored by columns and start as zeros.
template <class T>
struct Square {
  explicit Square(int64_t side) : size(side), cells(side * side) {}

  Block<T> block() { return Block<T>::by_columns(cells.data(), size, size); }

  int64_t size;
  std::vector<T> cells;
};

struct SchurForm {
  Square<Complex> unitary;
  Square<Complex> triangle;
};

/// One of Francis's steps on the rows [first, last] of a Hessenberg matrix that is stored by
/// columns. The three numbers of `direction` start it. `unitary` has no rows if it is not wanted.
void chase_bulge(Block<double> t, Block<double> unitary, int64_t first, int64_t last,
                 const double* direction);

/// Nothing, if the matrix is not finite or the steps do not converge. The real eigenvalues of a
/// real matrix are exactly real. Its others come in pairs of exact conjugates, the upper one first.
std::optional<SchurForm> schur_form(Block<double> matrix, Workers& workers);
std::optional<SchurForm> schur_form(Block<Complex> matrix, Workers& workers);

}  // namespace headrace::kernels
