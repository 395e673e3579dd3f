// Copies and products of blocks.
//
// A product keeps a tile of 6 rows by 2 vectors in registers, as generated ones do. A complex
// product is a real one of twice the depth and width: a row (a, b) meets the rows (c, d) and (-d,
// c).

#include "kernels/linalg/blocks.h"

namespace headrace::kernels {
namespace {

constexpr int kTileRows = 6;
/// In real numbers. A panel of the right operand of this depth stays in the first-level cache.
constexpr int64_t kDepth = 256;
/// So many rows of the left operand stay in the second-level cache.
constexpr int64_t kTaskRows = 168;
constexpr int64_t kTaskColumns = 32;

template <class T>
constexpr int64_t kParts = kIsComplex<T> ? 2 : 1;

/// Both blocks have contiguous rows or columns, and `to` has contiguous rows.
template <class T>
HR_INLINE inline void copy_to_rows(Block<T> from, Block<T> to) {
  // Several columns at a time use whole cache lines on both sides.
  constexpr int kStrip = 8;
  int64_t first = 0;
  for (; from.column_stride != 1 && first + kStrip <= to.columns; first += kStrip) {
    for (int64_t i = 0; i < to.rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < kStrip; ++j) to.at(i, 0)[first + j] = from.value(i, first + j);
    }
  }
  for (int64_t i = 0; i < to.rows && first < to.columns; ++i) {
    if (from.column_stride == 1 && !from.is_conjugated && to.columns >= kStrip) {
      std::copy_n(from.at(i, 0), to.columns, to.at(i, 0));
    } else {
#pragma GCC unroll 1
      for (int64_t j = first; j < to.columns; ++j) to.at(i, 0)[j] = from.value(i, j);
    }
  }
}

/// Lays out a few columns of the right operand as rows of two vectors, padded with zeros.
template <class T, int kBytes>
HR_INLINE inline void pack_panel(Width<kBytes> /*width*/, Block<T> b, T* panel) {
  constexpr int64_t kColumns = 2 * kBytes / sizeof(T);
  const Block<T> packed{panel, b.rows, b.columns, kParts<T> * kColumns, 1};
  if (b.columns == kColumns && b.column_stride == 1 && !b.is_conjugated) {
    for (int64_t k = 0; k < b.rows; ++k) std::memcpy(packed.at(k, 0), b.at(k, 0), 2 * kBytes);
  } else {
    if (b.columns < kColumns) std::fill_n(panel, b.rows * packed.row_stride, T(0));
    copy_large_block(b, packed);
  }
  if constexpr (kIsComplex<T>) {
    for (int64_t k = 0; k < b.rows; ++k) {
      T* row = packed.at(k, 0);
      for (int64_t j = 0; j < kColumns; ++j) row[kColumns + j] = {-row[j].imag(), row[j].real()};
    }
  }
}

/// A part of a real product that fits the registers.
template <class Real>
struct Tile {
  Block<Real> c;
  const Real* a;
  int64_t a_stride;
  const Real* panel;
  int64_t depth;
  /// Row i may be written up to column `limit + i * limit_step`, exclusive.
  int64_t limit;
  int64_t limit_step;
};

template <class Real, int kBytes>
HR_INLINE inline void subtract_tile(Width<kBytes> width, const Tile<Real> tile) {
  using P = Register<Real, kBytes>;
  constexpr int kColumns = 2 * P::kSize;
  std::array<const Real*, kTileRows> rows{};
  std::array<std::array<P, 2>, kTileRows> sums{};
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
    const int64_t row = std::min<int64_t>(i, tile.c.rows - 1);
    rows[i] = tile.a + row * tile.a_stride;
    __builtin_prefetch(tile.c.at(row, 0));
    __builtin_prefetch(tile.c.at(row, 0) + tile.c.columns - 1);
  }
  for (int64_t k = 0; k < tile.depth; ++k) {
    const P left = P::load(tile.panel + k * kColumns);
    const P right = P::load(tile.panel + k * kColumns + P::kSize);
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      sums[i][0].add_product(rows[i][k], left);
      sums[i][1].add_product(rows[i][k], right);
    }
  }
  if (tile.c.rows == kTileRows && std::min(tile.c.columns, tile.limit) == kColumns) {
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      Real* to = tile.c.at(i, 0);
      (P::load(to) - sums[i][0]).store(to);
      (P::load(to + P::kSize) - sums[i][1]).store(to + P::kSize);
    }
    return;
  }
  std::array<std::array<Real, kColumns>, kTileRows> spilled;
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
    sums[i][0].store(spilled[i].data());
    sums[i][1].store(spilled[i].data() + P::kSize);
  }
  for (int i = 0; i < tile.c.rows; ++i) {
    Real* to = tile.c.at(i, 0);
    const int64_t count = std::clamp<int64_t>(tile.limit + i * tile.limit_step, 0, tile.c.columns);
    for_each_pack<Real>(width, count, [&]<class Q>(Q, int64_t j) HR_INLINE {
      (Q::load(to + j) - Q::load(spilled[i].data() + j)).store(to + j);
    });
  }
}

/// c -= a * b, where `a` has contiguous rows of at most kDepth real numbers. The first row of `c`
/// is written up to column `limit`, exclusive, and each further row one column more.
template <class T, int kBytes>
HR_INLINE inline void subtract_panels(Width<kBytes> width, Block<T> c, Block<T> a, Block<T> b,
                                      int64_t limit) {
  using Real = RealOf<T>;
  constexpr int64_t kColumns = 2 * kBytes / sizeof(T);
  alignas(kAlignment) std::array<Real, kDepth * kParts<T> * kColumns> panel;
  for (int64_t j = 0; j < c.columns; j += kColumns) {
    const int64_t columns = std::min(kColumns, c.columns - j);
    pack_panel(width, b.part(0, j, b.rows, columns), reinterpret_cast<T*>(panel.data()));
    for (int64_t i = std::max<int64_t>(0, j - limit + 1); i < c.rows; i += kTileRows) {
      const Block<Real> cells{reinterpret_cast<Real*>(c.at(i, j)),
                              std::min<int64_t>(kTileRows, c.rows - i), kParts<T> * columns,
                              kParts<T> * c.row_stride, 1};
      subtract_tile(width, Tile<Real>{cells, reinterpret_cast<const Real*>(a.at(i, 0)),
                                      kParts<T> * a.row_stride, panel.data(), kParts<T> * a.columns,
                                      kParts<T> * (limit + i - j), kParts<T>});
    }
  }
}

/// The same for any depth and any layout of `a`.
template <class T>
void subtract_alone(Block<T> c, Block<T> a, Block<T> b, int64_t limit, Workers& workers) {
  const int64_t step = ceil_div(a.columns, ceil_div(a.columns, kDepth / kParts<T>));
  const bool is_read_in_place = a.column_stride == 1 && !a.is_conjugated;
  Scratch<T> copy(is_read_in_place ? 0 : a.rows * step);
  for (int64_t k = 0; k < a.columns; k += step) {
    workers.poll();
    const int64_t depth = std::min(step, a.columns - k);
    const Block<T> given = a.part(0, k, a.rows, depth);
    const Block<T> left = is_read_in_place ? given : Block<T>::by_rows(copy.data(), a.rows, depth);
    if (!is_read_in_place) copy_block(given, left);
    with_vectors([&](auto width) HR_INLINE {
      subtract_panels(width, c, left, b.part(k, 0, depth, b.columns), limit);
    });
  }
}

}  // namespace

template <class T>
void copy_large_block(Block<T> from, Block<T> to) {
  if (to.column_stride != 1 || (to.row_stride == 1 && to.columns == 1)) {
    from = from.transposed();
    to = to.transposed();
  }
  copy_to_rows(from, to);
}

template <class T>
void set_diagonal_matrix(Block<T> block, T diagonal) {
  if (block.column_stride != 1) block = block.transposed();
  if (block.row_stride == block.columns) {
    std::fill_n(block.data, block.rows * block.columns, T(0));
  } else {
    for (int64_t i = 0; i < block.rows; ++i) std::fill_n(block.at(i, 0), block.columns, T(0));
  }
  for (int64_t i = 0; i < std::min(block.rows, block.columns); ++i) *block.at(i, i) = diagonal;
}

// Each cell gets the same terms in the same order, whichever task it falls in.
template <class T>
void subtract_product(Block<T> c, Block<T> a, Block<T> b, Workers& workers, Cells cells) {
  if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;
  if (c.column_stride != 1) {
    HR_ASSERT(cells == Cells::All);
    return subtract_product(c.transposed(), b.transposed(), a.transposed(), workers);
  }
  const bool is_lower = cells == Cells::Lower;
  const int64_t bands = ceil_div(c.rows, kTaskRows);
  const int64_t height = round_up(ceil_div(c.rows, bands), kTileRows);
  const int64_t strips = ceil_div(c.columns, kTaskColumns);
  const double cycles =
      cycles_of_products<T>(height, a.columns, std::min(kTaskColumns, c.columns)) /
      (is_lower ? 2 : 1);
  workers.parallel_for(ceil_div(c.rows, height) * strips, cycles, [&](int64_t begin, int64_t end) {
    // Neighbouring strips of a band are done together.
    for (int64_t band = begin / strips; band * strips < end; ++band) {
      const int64_t top = band * height;
      const int64_t rows = std::min(height, c.rows - top);
      const int64_t left = std::max<int64_t>(0, begin - band * strips) * kTaskColumns;
      const int64_t right = std::min(
          {(end - band * strips) * kTaskColumns, c.columns, is_lower ? top + rows : c.columns});
      if (left >= right) continue;
      subtract_alone(c.part(top, left, rows, right - left), a.part(top, 0, rows, a.columns),
                     b.part(0, left, b.rows, right - left), is_lower ? top - left + 1 : c.columns,
                     workers);
    }
  });
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define HR_INSTANTIATE(T)                             \
  template void copy_large_block(Block<T>, Block<T>); \
  template void set_diagonal_matrix(Block<T>, T);     \
  template void subtract_product(Block<T>, Block<T>, Block<T>, Workers&, Cells);
// NOLINTEND(bugprone-macro-parentheses)
HR_FOR_EACH_FIELD(HR_INSTANTIATE)

}  // namespace headrace::kernels
