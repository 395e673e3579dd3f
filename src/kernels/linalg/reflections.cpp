// QR factors. A group of reflections acts on a matrix through two products and a triangular solve:
// with their vectors as the columns of V, they subtract V * inverse(L) * adjoint(V) * x from x,
// where L is the part of adjoint(V) * V below the diagonal, with 1 / factor on the diagonal.

#include "kernels/linalg/reflections.h"

#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

/// NaN spreads over all rows of a group, so the groups are the size of TensorFlow's.
constexpr int64_t kGroup = 48;
/// With fewer columns than this, products do not repay their preparation.
constexpr int64_t kFewColumns = 32;

enum class Direction : uint8_t { Forward, Undo };

template <class T, int kBytes>
HR_INLINE inline void reflect_columns(Width<kBytes> width, Block<T> reflections, const T* factors,
                                      Direction direction, Block<T> x) {
  for (int64_t step = 0; step < reflections.columns; ++step) {
    const int64_t k = direction == Direction::Forward ? step : reflections.columns - 1 - step;
    if (factors[k] == T(0)) continue;
    const T factor = direction == Direction::Forward ? factors[k] : conjugate(factors[k]);
    for (int64_t j = 0; j < x.columns; ++j) {
      reflect_column(width, reflections.at(k + 1, k), x.rows - k - 1, factor, x.at(k, j));
    }
  }
}

template <class T>
void reflect_one_by_one(Block<T> reflections, const T* factors, Direction direction, Block<T> x,
                        Workers& workers) {
  const double cycles = 4 * cycles_of_products<T>(x.rows + 32, reflections.columns, 1);
  workers.parallel_for(x.columns, cycles, [&](int64_t begin, int64_t end) {
    with_vectors([&](auto width) HR_INLINE {
      reflect_columns(width, reflections, factors, direction,
                      x.part(0, begin, x.rows, end - begin));
    });
  });
}

template <class T>
bool has_nan(const T* factors, int64_t count) {
  return std::any_of(factors, factors + count, [](T factor) { return factor != factor; });
}

/// Applies at most kGroup reflections.
template <class T>
void reflect(Block<T> reflections, const T* factors, Direction direction, Block<T> x,
             Workers& workers) {
  const int64_t count = reflections.columns;
  if ((x.columns <= kFewColumns || count < kFewColumns / 2) && !has_nan(factors, count)) {
    return reflect_one_by_one(reflections, factors, direction, x, workers);
  }
  Scratch<T> memory((x.rows + count + x.columns) * count);
  const auto vectors = Block<T>::by_columns(memory.data(), x.rows, count);
  const auto overlaps = Block<T>::by_columns(vectors.at(0, count), count, count);
  const auto shares = Block<T>::by_columns(overlaps.at(0, count), count, x.columns);
  for (int64_t k = 0; k < count; ++k) {
    std::fill_n(vectors.at(0, k), k, T(0));
    *vectors.at(k, k) = factors[k] == T(0) ? 0 : 1;
    std::copy_n(reflections.at(k + 1, k), x.rows - k - 1, vectors.at(k + 1, k));
  }
  // The overlaps and the shares both come out negated, which the solve cancels.
  std::fill_n(overlaps.data, (count + x.columns) * count, T(0));
  subtract_product(overlaps, vectors.adjoint(), vectors, workers);
  subtract_product(shares, vectors.adjoint(), x, workers);
  for (int64_t k = 0; k < count; ++k) {
    *overlaps.at(k, k) = factors[k] == T(0) ? T(-1) : Divisor(factors[k]).divide(T(-1));
  }
  if (direction == Direction::Forward) {
    solve_triangle(overlaps, Cells::Lower, shares, workers);
  } else {
    solve_triangle(overlaps.adjoint(), Cells::Upper, shares, workers);
  }
  subtract_product(x, vectors, shares, workers);
}

/// The columns of an identity that lie before a group's are not changed by it, and are skipped.
template <class T>
void undo_all(Block<T> reflections, const T* factors, Block<T> x, bool is_identity,
              Workers& workers) {
  const int64_t group = is_identity && x.columns <= kFewColumns ? 4 : kGroup;
  for (int64_t k = round_up(reflections.columns, group) - group; k >= 0; k -= group) {
    const int64_t count = std::min(group, reflections.columns - k);
    reflect(reflections.part(k, k, x.rows - k, count), factors + k, Direction::Undo,
            x.from(k, is_identity ? k : 0), workers);
  }
}

}  // namespace

template <class T>
void factor_qr(Block<T> a, T* factors, Workers& workers) {
  const int64_t steps = std::min(a.rows, a.columns);
  for (int64_t first = 0; first < steps; first += kGroup) {
    const int64_t count = std::min(kGroup, steps - first);
    const Block<T> panel = a.part(first, first, a.rows - first, count);
    Pacer pacer(workers);
    for (int64_t k = 0; k < count; ++k) {
      pacer.advance(panel.rows);
      const Block<T> column = panel.part(k, k, panel.rows - k, 1);
      with_vectors([&](auto width) HR_INLINE {
        const Reflection<T> reflection = make_reflection(width, column.data, column.rows);
        *column.data = reflection.head;
        factors[first + k] = reflection.factor;
      });
      reflect_one_by_one(column, factors + first + k, Direction::Forward, panel.from(k, k + 1),
                         workers);
    }
    reflect(panel, factors + first, Direction::Forward, a.from(first, first + count), workers);
  }
}

template <class T>
void multiply_by_q(Block<T> reflections, const T* factors, Block<T> x, Workers& workers) {
  undo_all(reflections, factors, x, false, workers);
}

template <class T>
void form_q(Block<T> reflections, const T* factors, Block<T> q, Workers& workers) {
  set_diagonal_matrix(q, T(1));
  // NaN in a reflection reaches the columns that would be skipped.
  undo_all(reflections, factors, q, !has_nan(factors, reflections.columns), workers);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define HR_INSTANTIATE(T)                                              \
  template void factor_qr(Block<T>, T*, Workers&);                     \
  template void multiply_by_q(Block<T>, const T*, Block<T>, Workers&); \
  template void form_q(Block<T>, const T*, Block<T>, Workers&);
// NOLINTEND(bugprone-macro-parentheses)
HR_FOR_EACH_FIELD(HR_INSTANTIATE)

void qr(Inputs in, Outputs out, Workers& workers) {
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    const Matrices<T> qs(out[0]);
    const Matrices<T> rs(out[1]);
    const int64_t rows = matrices.rows();
    const int64_t steps = std::min(rows, matrices.columns());
    for_each_matrix(in[0], 4, workers, [&](int64_t number) {
      const Columns<T> memory(rows, matrices.columns() + qs.columns() + 1);
      const Block<T> a = memory.block().part(0, 0, rows, matrices.columns());
      const Block<T> q = memory.block().part(0, a.columns, rows, qs.columns());
      T* factors = q.at(0, q.columns);
      copy_block(matrices[number], a);
      factor_qr(a, factors, workers);
      form_q(a.part(0, 0, rows, steps), factors, q, workers);
      copy_block(q, qs[number]);
      const Block<T> r = rs[number];
      copy_block(a.part(0, 0, r.rows, r.columns), r);
      for (int64_t i = 1; i < r.rows; ++i) std::fill_n(r.at(i, 0), std::min(i, r.columns), T(0));
    });
  });
}

}  // namespace headrace::kernels
