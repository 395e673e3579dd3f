// Decompositions and solvers, on batches of matrices.

#include "kernels/linalg/linalg.h"

#include <limits>

#include "kernels/linalg/through_eigen.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

Value matrices(Value x) {
  require(x.rank() >= 2, "expected matrices, got shape {}", x.extents());
  require(is_float(x.dtype()) || is_complex(x.dtype()), "expected floats, got {}", x.dtype());
  return x;
}

Value squares(Value x) {
  require(matrices(x).extent(-1) == x.extent(-2), "expected square matrices, got shape {}",
          x.extents());
  return x;
}

Value widened(Value x) { return cast(x, is_complex(x.dtype()) ? DType::C128 : DType::F64); }
Extents batch_of(Value x) { return subshape(x.extents(), 0, x.rank() - 2); }
Extents in_batch_of(Value x, const Extents& shape) { return joined(batch_of(x), shape); }
Value adjoint(Value x) { return conj(move_axis(x, x.rank() - 1, x.rank() - 2)); }

// Each cell's column less its row.
Value diagonal_numbers(ir::Graph& graph, int64_t rows, int64_t columns) {
  return ir::iota(graph, DType::I64, {rows, columns}, 1) -
         ir::iota(graph, DType::I64, {rows, columns}, 0);
}

// Identity matrices of the dtype and batch of `x`.
Value identities(Value x, int64_t rows, int64_t columns) {
  return broadcast_to(cast(diagonal_numbers(x.graph(), rows, columns) == 0, x.dtype()),
                      in_batch_of(x, {rows, columns}));
}

Value product(Value a, Value b) {
  const Extent count = element_count(batch_of(a));
  const auto flat = [&](Value x) { return reshape(x, {count, x.dim(-2), x.dim(-1)}); };
  return reshape(dot(flat(a), flat(b)), in_batch_of(a, {a.dim(-2), b.dim(-1)}));
}

void check_right_side(Value matrix, Value right, const Extent& rows) {
  require(matrices(right).extent(-2) == rows && batch_of(matrix) == batch_of(right) &&
              right.dtype() == matrix.dtype(),
          "the matrices, {} {}, do not fit the right-hand sides, {} {}", matrix.dtype(),
          matrix.extents(), right.dtype(), right.extents());
}

Values all_as(Values values, DType dtype) {
  for (Value& value : values) value = cast(value, dtype);
  return values;
}

// Adds the empty vectors that stand for outputs that were not asked for.
Values padded_to(Values values, size_t count) {
  const Value first = values[0];
  values.resize(count, ir::zeros(first.graph(), {first.dtype(), {0}}));
  return values;
}

Value cholesky_of(const Op& op, Value x) {
  const Value wide = at_least_float32(x);
  return cast(call_for(op, {wide}, wide.type(), kernels::cholesky), x.dtype());
}

// Calls `solver(matrices, right-hand sides, workers, attributes...)`. The batch axes broadcast.
template <class Solver, class... Attributes>
Value solve_broadcast(const Op& op, Value rows, Value right, Solver solver,
                      Attributes... attributes) {
  const DType dtype = matrices(right).dtype();
  const Extents batch = broadcast_shapes(batch_of(rows), batch_of(right));
  const auto spread = [&](Value x) {
    return broadcast_to(at_least_float32(x), joined(batch, Extents{x.extent(-2), x.extent(-1)}));
  };
  right = spread(right);
  if (element_count(batch_of(rows)).is(1) && !element_count(batch).is(1)) {
    // One matrix for all: its right-hand sides become the columns of a single system.
    const Value stacked = move_axis(right, right.rank() - 2, 0);
    const Value solved = solve_broadcast(
        op, reshape(at_least_float32(rows), {rows.extent(-2), rows.extent(-1)}),
        reshape(stacked, {right.extent(-2), element_count(batch) * right.extent(-1)}), solver,
        attributes...);
    return cast(move_axis(reshape(solved, stacked.extents()), 0, right.rank() - 2), dtype);
  }
  rows = spread(rows);
  check_right_side(rows, right, rows.extent(-2));
  return cast(call_for(op, {rows, right}, right.type(), solver, attributes...), dtype);
}

// Solves with the lower triangles of `factor`, or with their adjoints.
Value solve_lower(const Op& op, Value factor, Value right, bool adjoint) {
  return solve_broadcast(op, factor, right, kernels::triangular_solve, true, adjoint);
}

Value triangular_solve(const Op& op) {
  return solve_broadcast(op, squares(op[0]), op[1], kernels::triangular_solve,
                         op.attr_bool("lower", true), op.attr_bool("adjoint", false));
}

void solve_bands(Inputs in, Outputs out, Workers& workers, bool lower) {
  kernels::banded_solve(in[0], in[1], out[0], lower, workers);
}

// The input has a row for each band, top one first. A band below the diagonal is aligned to the
// right, so that its columns are the matrix's rows, and one above it to the left in the same way.
Value banded_triangular_solve(const Op& op) {
  const Value bands = matrices(op[0]);
  const int64_t count = bands.dim(-2);
  const int64_t size = bands.dim(-1);
  require(count > 0, "expected at least one band, got shape {}", bands.extents());
  const bool lower = op.attr_bool("lower", true);
  const int last = bands.rank() - 1;
  if (!op.attr_bool("adjoint", false)) {
    return solve_broadcast(op, reverse(move_axis(bands, last - 1, last), {last}), op[1],
                           solve_bands, lower);
  }
  // Cell j of the adjoint's row i is in band j, in the row of the matrix that is as far from i.
  const Value band = ir::iota(op.graph(), DType::I64, {size, count}, 1);
  const Value row = ir::iota(op.graph(), DType::I64, {size, count}, 0) + band;
  const Value cells = gather(reshape(bands, in_batch_of(bands, {count * size})),
                             band * size + (lower ? row : row - (count - 1)), last - 1);
  return solve_broadcast(op, conj(cells), op[1], solve_bands, !lower);
}

// Murray's formula: L^-H Phi(L^H G) L^-1, symmetrised, where Phi keeps the lower triangle and half
// of the diagonal.
Value cholesky_gradient(const Op& op) {
  const Value numbers = diagonal_numbers(op.graph(), squares(op[0]).dim(-1), op[0].dim(-1));
  const Value upper = adjoint(select(numbers <= 0, op[0], 0));
  const Value gradient = select(numbers <= 0, of_shape(op[1], op[0].extents(), "the gradient"), 0);
  const Value full = product(upper, gradient);
  const Value middle = select(numbers < 0, full, select(numbers == 0, full * 0.5, 0));
  const Value half = solve_lower(op, op[0], middle, true);
  const Value result = solve_lower(op, op[0], adjoint(half), true);
  return (result + adjoint(result)) * 0.5;
}

Values lu(const Op& op) {
  const Value x = at_least_float32(squares(op[0]));
  const Values results =
      call_library(op, {x}, {x.type(), {DType::I64, in_batch_of(x, {x.extent(-1)})}}, kernels::lu);
  return {cast(results[0], op[0].dtype()),
          cast(results[1], op.attr_dtype("output_idx_type", DType::I32))};
}

// The logarithm is in float64.
Values sign_and_logarithm(const Op& op) {
  const Value x = at_least_float32(squares(op[0]));
  return call_library(op, {x}, {{x.dtype(), batch_of(x)}, {DType::F64, batch_of(x)}},
                      kernels::log_determinant);
}

Value determinant(const Op& op) {
  const Values parts = sign_and_logarithm(op);
  return cast(parts[0] * cast(exp(parts[1]), parts[0].dtype()), op[0].dtype());
}

Value solve(const Op& op, bool inverts) {
  Values operands = {at_least_float32(squares(op[0]))};
  if (!inverts) {
    check_right_side(op[0], op[1], op[0].extent(-1));
    operands.push_back(at_least_float32(op[1]));
  }
  return cast(call_for(op, operands, operands.back().type(), kernels::solve,
                       op.attr_bool("adjoint", false)),
              op[0].dtype());
}

// For each matrix, shaped to broadcast over it.
Value all_finite(Value x) {
  return reduce(Fn::And, is_finite(x), {x.rank() - 2, x.rank() - 1}, true);
}

Value least_squares(const Op& op) {
  check_right_side(matrices(op[0]), op[1], op[0].extent(-2));
  const DType dtype = op[0].dtype();
  const Value a = at_least_float32(op[0]);
  const Value b = at_least_float32(op[1]);
  if (!op.attr_bool("fast", true)) {
    const Type type = {a.dtype(), in_batch_of(a, {a.extent(-1), b.extent(-1)})};
    // TensorFlow finds rank 0 in a matrix that is not finite.
    return cast(select(all_finite(a), call_for(op, {a, b}, type, kernels::least_squares), 0),
                dtype);
  }
  const int64_t rank = std::min(a.dim(-2), a.dim(-1));
  const bool tall = a.dim(-2) >= a.dim(-1);
  const Value ridge =
      cast(as_scalar(op[2], "l2_regularizer"), a.dtype()) * identities(a, rank, rank);
  const Value gram = (tall ? product(adjoint(a), a) : product(a, adjoint(a))) + ridge;
  const Value factor = cholesky_of(op, gram);
  // NaN and infinities in the input pass into the result instead.
  ir::check(!is_nan(factor) || !all_finite(gram),
            "the matrix is rank deficient; set fast=False or a larger l2_regularizer");
  const Value half = solve_lower(op, factor, tall ? product(adjoint(a), b) : b, false);
  const Value solution = solve_lower(op, factor, half, true);
  return cast(tall ? solution : product(adjoint(a), solution), dtype);
}

Values qr(const Op& op) {
  const Value x = at_least_float32(matrices(op[0]));
  const Extent& rows = x.extent(-2);
  const Extent inner = op.attr_bool("full_matrices", false) ? rows : lesser(rows, x.extent(-1));
  const Type q = {x.dtype(), in_batch_of(x, {rows, inner})};
  const Type r = {x.dtype(), in_batch_of(x, {inner, x.extent(-1)})};
  return all_as(call_library(op, {x}, {q, r}, kernels::qr), op[0].dtype());
}

Values svd(const Op& op) {
  Value x = at_least_float32(matrices(op[0]));
  const Extent rank = lesser(x.extent(-2), x.extent(-1));
  const bool has_vectors = op.attr_bool("compute_uv", true);
  const int64_t longest = kernels::longest_side_with_known_signs(x.dtype());
  const bool through_eigen = has_vectors && (longest == INT64_MAX || rank <= longest);
  if (through_eigen) x = widened(x);
  std::vector<Type> types = {{through_eigen ? DType::F64 : x.dtype(), in_batch_of(x, {rank})}};
  if (has_vectors) {
    const bool full = op.attr_bool("full_matrices", false);
    for (const Extent& side : {x.extent(-2), x.extent(-1)}) {
      types.push_back({x.dtype(), in_batch_of(x, {side, full ? side : rank})});
    }
  }
  const auto kernel = through_eigen ? kernels::svd_through_eigen : kernels::svd;
  return padded_to(all_as(call_library(op, {x}, types, kernel), op[0].dtype()), 3);
}

// The types of the eigenvalues of `x`, and of its eigenvectors if they are asked for.
std::vector<Type> eigen_types(const Op& op, Value x, DType dtype) {
  std::vector<Type> types = {{dtype, in_batch_of(x, {x.extent(-1)})}};
  if (op.attr_bool("compute_v", true)) types.push_back({dtype, x.extents()});
  return types;
}

Values hermitian_eigen(const Op& op) {
  const Value x = at_least_float32(squares(op[0]));
  const Values results =
      call_library(op, {x}, eigen_types(op, x, x.dtype()), kernels::hermitian_eigen);
  return padded_to(all_as(results, op[0].dtype()), 2);
}

// The first version puts the values in a row above the vectors, which are rows too.
Value packed_hermitian_eigen(const Op& op) {
  const Values parts = hermitian_eigen(op);
  const int axis = op[0].rank() - 2;
  return ir::concat({expand_dims(parts[0], axis), adjoint(parts[1])}, axis);
}

Values general_eigen(const Op& op) {
  const Value x = widened(squares(op[0]));
  const Values results =
      call_library(op, {x}, eigen_types(op, x, DType::C128), kernels::general_eigen);
  return padded_to(all_as(results, op.attr_dtype("Tout")), 2);
}

Value complex_function(const Op& op, void (*kernel)(Inputs, Outputs, Workers&)) {
  const Value x = widened(squares(op[0]));
  return call_for(op, {x}, {DType::C128, x.extents()}, kernel);
}

Value square_root(const Op& op) {
  const Value root = complex_function(op, kernels::matrix_square_root);
  if (is_complex(op[0].dtype())) return cast(root, op[0].dtype());
  // A negative eigenvalue leaves a real matrix with no real root.
  const auto largest = [](Value x) {
    return reduce(Fn::Max, abs(x), {x.rank() - 2, x.rank() - 1}, true);
  };
  const Value real = ir::map(Fn::Real, {root});
  const Value is_real = largest(ir::map(Fn::Imag, {root})) <= 1e-6 * largest(real);
  return cast(select(is_real, real, std::numeric_limits<double>::quiet_NaN()), op[0].dtype());
}

Value tridiagonal_solve(const Op& op) {
  require(matrices(op[0]).dim(-2) == 3, "expected 3 diagonals, got shape {}", op[0].extents());
  check_right_side(op[0], op[1], op[0].dim(-1));
  using kernels::Pivoting;
  const bool perturb = op.attr_bool("perturb_singular", false);
  const bool pivot = op.attr_bool("partial_pivoting", true);
  require(pivot || !perturb, "perturb_singular needs partial_pivoting");
  const Pivoting pivoting = perturb ? Pivoting::PartialWithPerturbation
                            : pivot ? Pivoting::Partial
                                    : Pivoting::None;
  const auto run = [](Inputs in, Outputs out, Workers& workers, Pivoting how) {
    kernels::tridiagonal_solve(in[0], in[1], out[0], how, workers);
  };
  return call_for(op, {op[0], op[1]}, op[1].type(), run, pivoting);
}

Value tridiagonal_product(const Op& op) {
  const Value x = matrices(op[3]);
  if (x.count().is(0)) return x;
  const int axis = x.rank() - 2;
  const int64_t size = x.dim(axis);
  const auto diagonal = [&](int input) {
    return reshape(of_shape(op[input], in_batch_of(x, {1, size}), "a diagonal"),
                   in_batch_of(x, {size, 1}));
  };
  // Rows [to, to + size - 1) take the neighbours from `from` on.
  const auto neighbours = [&](int input, int to, int from) {
    Shape low(x.rank(), 0);
    Shape high(x.rank(), 0);
    low[axis] = to;
    high[axis] = from;
    return pad(
        slice_axis(diagonal(input), axis, to, size - 1) * slice_axis(x, axis, from, size - 1), low,
        high, 0);
  };
  const Value middle = diagonal(1) * x;
  return size == 1 ? middle : middle + neighbours(0, 0, 1) + neighbours(2, 1, 0);
}

}  // namespace

void add_linalg(OpTable& table) {
  for (const std::string old : {"", "Batch"}) {
    table.add(old + "Cholesky", [](const Op& op) { return cholesky_of(op, squares(op[0])); });
    table.add(old + "CholeskyGrad", cholesky_gradient);
    table.add(old + "MatrixDeterminant", determinant);
    table.add(old + "MatrixInverse", [](const Op& op) { return solve(op, true); });
    table.add(old + "MatrixSolve", [](const Op& op) { return solve(op, false); });
    table.add(old + "MatrixSolveLs", least_squares);
    table.add(old + "MatrixTriangularSolve", triangular_solve);
    table.add(old + "SelfAdjointEig", packed_hermitian_eigen);
    table.add(old + "SelfAdjointEigV2", hermitian_eigen).outputs({{"e"}, {"v"}});
    table.add(old + "Svd", svd).outputs({{"s"}, {"u"}, {"v"}});
  }
  table.add("BandedTriangularSolve", banded_triangular_solve);
  table.add("Eig", general_eigen).outputs({{"e"}, {"v"}});
  table
      .add("LogMatrixDeterminant",
           [](const Op& op) { return all_as(sign_and_logarithm(op), op[0].dtype()); })
      .outputs({{"sign"}, {"log_abs_determinant"}});
  table.add("Lu", lu).outputs({{"lu"}, {"p"}});
  table.add("MatrixLogarithm", [](const Op& op) {
    return cast(complex_function(op, kernels::matrix_logarithm), op[0].dtype());
  });
  table.add("MatrixSquareRoot", square_root);
  table.add("Qr", qr).outputs({{"q"}, {"r"}});
  table.add("TridiagonalMatMul", tridiagonal_product);
  table.add("TridiagonalSolve", tridiagonal_solve);
}

}  // namespace headrace::lower
