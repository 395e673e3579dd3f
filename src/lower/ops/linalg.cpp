// Decompositions and solvers, on batches of matrices.

#include "kernels/linalg/linalg.h"

#include <limits>

#include "kernels/interrupts.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

Value matrices(Value x) {
  require(x.rank() >= 2, "expected matrices, got shape {}", x.extents());
  require(is_float(x.dtype()) || is_complex(x.dtype()), "expected floats, got {}", x.dtype());
  return x;
}

Value squares(Value x) {
  require(matrices(x).dim(-1) == x.dim(-2), "expected square matrices, got shape {}", x.extents());
  return x;
}

Value widened(Value x) { return cast(x, is_complex(x.dtype()) ? DType::C128 : DType::F64); }
Extents batch_of(Value x) { return subshape(x.extents(), 0, x.rank() - 2); }
Extents in_batch_of(Value x, const Extents& shape) { return joined(batch_of(x), shape); }
Value adjoint(Value x) { return conj(move_axis(x, x.rank() - 1, x.rank() - 2)); }
Value adjoint_if_asked(const Op& op, Value x) {
  return op.attr_bool("adjoint", false) ? adjoint(x) : x;
}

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

void check_right_side(Value matrix, Value right, int64_t rows) {
  require(matrices(right).dim(-2) == rows && batch_of(matrix) == batch_of(right) &&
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

// Bounds on the cycles that Eigen takes, for each multiplication in a product of such matrices.
constexpr double kDirectCost = 2;
constexpr double kIterativeCost = 200;

using Decomposition = void (*)(Inputs, Outputs, Workers&);

// Runs one of Eigen's decompositions so that it is open to Ctrl-C.
void decompose(Inputs in, Outputs out, Workers& workers, Decomposition kernel, double cost) {
  const int batch_rank = in[0].rank() - 2;
  int64_t largest = 0;
  for (const Inputs tensors : {in, Inputs(out)}) {
    for (const Tensor& x : tensors) {
      largest = std::max(largest, element_count(std::span(x.shape()).subspan(batch_rank)));
    }
  }
  const auto side = static_cast<double>(std::min(in[0].dim(-2), in[0].dim(-1)));
  const double cycles = cost * side * static_cast<double>(largest);
  kernels::run_batch_abandonably(kernel, in, out, batch_rank, cycles, workers);
}

Value cholesky_of(const Op& op, Value x) {
  const Value wide = widened(x);
  return cast(call_for(op, {wide}, wide.type(), decompose, kernels::cholesky, kDirectCost),
              x.dtype());
}

// The batch axes broadcast.
Value substitute(const Op& op, Value rows, Value right, bool lower, bool banded) {
  const DType dtype = matrices(right).dtype();
  const Extents batch = broadcast_shapes(batch_of(rows), batch_of(right));
  const auto spread = [&](Value x) {
    return broadcast_to(at_least_float32(x), joined(batch, Extents{x.dim(-2), x.dim(-1)}));
  };
  right = spread(right);
  if (element_count(batch_of(rows)).is(1) && !element_count(batch).is(1)) {
    // One matrix for all: its right-hand sides become the columns of a single system.
    const Value stacked = move_axis(right, right.rank() - 2, 0);
    const Value solved = substitute(
        op, reshape(at_least_float32(rows), {rows.dim(-2), rows.dim(-1)}),
        reshape(stacked, {right.dim(-2), element_count(batch) * right.dim(-1)}), lower, banded);
    return cast(move_axis(reshape(solved, stacked.extents()), 0, right.rank() - 2), dtype);
  }
  rows = spread(rows);
  check_right_side(rows, right, rows.dim(-2));
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool is_lower, bool is_banded) {
    kernels::triangular_solve(in[0], in[1], out[0], is_lower, is_banded, workers);
  };
  return cast(call_for(op, {rows, right}, right.type(), run, lower, banded), dtype);
}

Value triangular_solve(const Op& op) {
  const bool lower = op.attr_bool("lower", true) != op.attr_bool("adjoint", false);
  return substitute(op, adjoint_if_asked(op, squares(op[0])), op[1], lower, false);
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
    return substitute(op, reverse(move_axis(bands, last - 1, last), {last}), op[1], lower, true);
  }
  // Cell j of the adjoint's row i is in band j, in the row of the matrix that is as far from i.
  const Value band = ir::iota(op.graph(), DType::I64, {size, count}, 1);
  const Value row = ir::iota(op.graph(), DType::I64, {size, count}, 0) + band;
  const Value cells = gather(reshape(bands, in_batch_of(bands, {count * size})),
                             band * size + (lower ? row : row - (count - 1)), last - 1);
  return substitute(op, conj(cells), op[1], !lower, true);
}

// Murray's formula: L^-H Phi(L^H G) L^-1, symmetrised, where Phi keeps the lower triangle and half
// of the diagonal.
Value cholesky_gradient(const Op& op) {
  const Value numbers = diagonal_numbers(op.graph(), squares(op[0]).dim(-1), op[0].dim(-1));
  const Value upper = adjoint(select(numbers <= 0, op[0], 0));
  const Value gradient = select(numbers <= 0, of_shape(op[1], op[0].extents(), "the gradient"), 0);
  const Value full = product(upper, gradient);
  const Value middle = select(numbers < 0, full, select(numbers == 0, full * 0.5, 0));
  const Value half = substitute(op, upper, middle, false, false);
  const Value result = substitute(op, upper, adjoint(half), false, false);
  return (result + adjoint(result)) * 0.5;
}

Values lu(const Op& op) {
  const Value x = widened(squares(op[0]));
  const Values results =
      call_library(op, {x}, {x.type(), {DType::I64, in_batch_of(x, {x.dim(-1)})}}, decompose,
                   kernels::lu, kDirectCost);
  return {cast(results[0], op[0].dtype()),
          cast(results[1], op.attr_dtype("output_idx_type", DType::I32))};
}

Values wide_log_determinant(const Op& op) {
  const Value x = widened(squares(op[0]));
  const Type type = {x.dtype(), batch_of(x)};
  if (x.count().is(0)) return {ir::zeros(op.graph(), type) + 1, ir::zeros(op.graph(), type)};
  return call_library(op, {x}, {type, type}, decompose, kernels::log_determinant, kDirectCost);
}

Value determinant(const Op& op) {
  const Values parts = wide_log_determinant(op);
  return cast(parts[0] * cast(exp(cast(parts[1], DType::F64)), parts[0].dtype()), op[0].dtype());
}

Value solve_for(const Op& op, Value right) {
  const Value matrix = adjoint_if_asked(op, squares(op[0]));
  check_right_side(matrix, right, matrix.dim(-1));
  const Value wide = widened(right);
  return cast(
      call_for(op, {widened(matrix), wide}, wide.type(), decompose, kernels::solve, kDirectCost),
      right.dtype());
}

// Singular values in float64, then U and V if asked for. `x` is wide.
Values svd_of(const Op& op, Value x, bool vectors, bool full) {
  const int64_t rows = x.dim(-2);
  const int64_t columns = x.dim(-1);
  const int64_t rank = std::min(rows, columns);
  std::vector<Type> types = {{DType::F64, in_batch_of(x, {rank})}};
  if (vectors) {
    for (int64_t side : {rows, columns}) {
      types.push_back({x.dtype(), in_batch_of(x, {side, full ? side : rank})});
    }
  }
  Values results = call_library(op, {x}, types, decompose, kernels::svd, kIterativeCost);
  for (size_t i = 1; i < results.size() && rank == 0; ++i) {
    results[i] = identities(x, results[i].dim(-2), results[i].dim(-1));
  }
  return results;
}

// For each matrix, shaped to broadcast over it.
Value all_finite(Value x) {
  return reduce(Fn::And, is_finite(x), {x.rank() - 2, x.rank() - 1}, true);
}

Value least_squares(const Op& op) {
  check_right_side(matrices(op[0]), op[1], op[0].dim(-2));
  const DType dtype = op[0].dtype();
  const Value a = widened(op[0]);
  const Value b = widened(op[1]);
  const int64_t rank = std::min(a.dim(-2), a.dim(-1));
  if (!op.attr_bool("fast", true)) {
    // The pseudo-inverse, in which directions that the input's precision cannot tell count as null.
    const Values parts = svd_of(op, a, true, false);
    const double epsilon = size_of(dtype) == size_of(a.dtype())
                               ? std::numeric_limits<double>::epsilon()
                               : std::numeric_limits<float>::epsilon();
    const Value values = expand_dims(parts[0], a.rank() - 1);
    const Value least = reduce(Fn::Max, values, {a.rank() - 2}, true) * epsilon * rank;
    const Value inverses = cast(select(values > least, 1 / values, 0), a.dtype());
    const Value solution = product(parts[2], inverses * product(adjoint(parts[1]), b));
    // TensorFlow finds rank 0 in a matrix that is not finite.
    return cast(select(all_finite(a), solution, 0), dtype);
  }
  const bool tall = a.dim(-2) >= a.dim(-1);
  const Value ridge =
      cast(as_scalar(op[2], "l2_regularizer"), a.dtype()) * identities(a, rank, rank);
  const Value gram = (tall ? product(adjoint(a), a) : product(a, adjoint(a))) + ridge;
  const Value factor = cholesky_of(op, gram);
  // NaN and infinities in the input pass into the result instead.
  ir::check(!is_nan(factor) || !all_finite(gram),
            "the matrix is rank deficient; set fast=False or a larger l2_regularizer");
  const Value half = substitute(op, factor, tall ? product(adjoint(a), b) : b, true, false);
  const Value solution = substitute(op, adjoint(factor), half, false, false);
  return cast(tall ? solution : product(adjoint(a), solution), dtype);
}

Values qr(const Op& op) {
  const Value x = widened(matrices(op[0]));
  const int64_t rows = x.dim(-2);
  const int64_t inner = op.attr_bool("full_matrices", false) ? rows : std::min(rows, x.dim(-1));
  Values factors = call_library(
      op, {x},
      {{x.dtype(), in_batch_of(x, {rows, inner})}, {x.dtype(), in_batch_of(x, {inner, x.dim(-1)})}},
      decompose, kernels::qr, kDirectCost);
  if (x.count().is(0)) factors[0] = identities(x, rows, inner);
  return all_as(factors, op[0].dtype());
}

Values svd(const Op& op) {
  const Values results = svd_of(op, widened(matrices(op[0])), op.attr_bool("compute_uv", true),
                                op.attr_bool("full_matrices", false));
  return padded_to(all_as(results, op[0].dtype()), 3);
}

Values eigen(const Op& op, Value x, DType values, Decomposition kernel) {
  std::vector<Type> types = {{values, in_batch_of(squares(x), {x.dim(-1)})}};
  if (op.attr_bool("compute_v", true)) {
    types.push_back({is_complex(values) ? values : x.dtype(), x.extents()});
  }
  return call_library(op, {x}, types, decompose, kernel, kIterativeCost);
}

Values hermitian_eigen(const Op& op) {
  const Values results = eigen(op, widened(matrices(op[0])), DType::F64, kernels::hermitian_eigen);
  return padded_to(all_as(results, op[0].dtype()), 2);
}

// The first version puts the values in a row above the vectors, which are rows too.
Value packed_hermitian_eigen(const Op& op) {
  const Values parts = hermitian_eigen(op);
  const int axis = op[0].rank() - 2;
  return ir::concat({expand_dims(parts[0], axis), adjoint(parts[1])}, axis);
}

Values general_eigen(const Op& op) {
  const Values results = eigen(op, widened(matrices(op[0])), DType::C128, kernels::general_eigen);
  return padded_to(all_as(results, op.attr_dtype("Tout")), 2);
}

Value complex_function(const Op& op, Decomposition kernel) {
  const Value x = cast(squares(op[0]), DType::C128);
  return call_for(op, {x}, x.type(), decompose, kernel, kIterativeCost);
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
    table.add(old + "MatrixInverse", [](const Op& op) {
      return solve_for(op, identities(squares(op[0]), op[0].dim(-1), op[0].dim(-1)));
    });
    table.add(old + "MatrixSolve", [](const Op& op) { return solve_for(op, op[1]); });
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
           [](const Op& op) { return all_as(wide_log_determinant(op), op[0].dtype()); })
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
