// Diagonals and bands of matrices.

#include <algorithm>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

Value counting(ir::Graph& graph, const Extent& count, int axis) {
  return along_axis(iota(graph, DType::I64, {count}), axis, 2);
}

/// Diagonals `low` to `high` of a matrix, where 0 is the main one and 1 lies above it. Packed, they
/// are the rows of a matrix, highest first, with short ones aligned to one side.
struct Band {
  int64_t low = 0;
  int64_t high = 0;
  bool upper_left = true;  ///< Whether diagonals above the main one are aligned to the left.
  bool lower_left = true;
  int64_t rows = 0;
  int64_t columns = 0;

  bool is_main() const { return low == 0 && high == 0; }
  int64_t count() const { return high - low + 1; }
  /// The length of the longest.
  int64_t length() const {
    return std::min(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0));
  }
  /// The packed form of a single diagonal has no axis for the count.
  Extents packed_shape(const Extents& batch) const {
    return joined(batch, count() == 1 ? Extents{length()} : Extents{count(), length()});
  }
  Value length_of(Value diagonal) const {
    return minimum(rows + minimum(diagonal, 0), columns - maximum(diagonal, 0));
  }
  /// Where a diagonal starts in its packed row.
  Value indent_of(Value diagonal) const {
    const Value slack = length() - length_of(diagonal);
    const Value none = zero_of(slack);
    return select(diagonal >= 0, upper_left ? none : slack, lower_left ? none : slack);
  }
  void fit(int64_t matrix_rows, int64_t matrix_columns) {
    rows = matrix_rows;
    columns = matrix_columns;
    for (int64_t diagonal : {low, high}) {
      require(diagonal == 0 || (diagonal > -rows && diagonal < columns),
              "a {} by {} matrix has no diagonal {}", rows, columns, diagonal);
    }
  }
};

/// Version 1 of each op takes the main diagonal, version 2 aligns left, and version 3 has a choice.
Band band_of(const Op& op, int version, int k_input) {
  if (version == 1) return {};
  const Shape k = op.ints(k_input);
  require((k.size() == 1 || k.size() == 2) && k.front() <= k.back() && k.front() >= -kMaxElements &&
              k.back() <= kMaxElements,
          "k must be one diagonal, or the lowest and the highest, but is {}", k);
  const std::string align = version == 2 ? "LEFT_LEFT" : op.attr_string("align", "RIGHT_LEFT");
  return {k.front(), k.back(), align.starts_with("LEFT_"), align.ends_with("_LEFT")};
}

Extents batch_of(Value x, int own_axes) { return subshape(x.extents(), 0, x.rank() - own_axes); }

/// Square matrices with `diagonal` as the main one, and `outside` elsewhere.
Value on_main_diagonal(Value diagonal, Value outside) {
  const auto along = [&](int axis) {
    return counting(diagonal.graph(), diagonal.extent(-1), axis);
  };
  return select(along(0) == along(1), expand_dims(diagonal, -2), outside);
}

/// Matrices with the `packed` diagonals inside the band, and `outside` elsewhere.
Value unpack(Value packed, const Extents& batch, const Band& band, Value outside) {
  of_shape(packed, band.packed_shape(batch), "the diagonals");
  if (band.is_main() && band.rows == band.columns) return on_main_diagonal(packed, outside);
  const Value row = counting(packed.graph(), band.rows, 0);
  const Value column = counting(packed.graph(), band.columns, 1);
  const Value diagonal = column - row;
  const Value source =
      (band.high - diagonal) * band.length() + minimum(row, column) + band.indent_of(diagonal);
  const Value flat = reshape(packed, joined(batch, Extents{band.count() * band.length()}));
  return select(diagonal >= band.low && diagonal <= band.high, gather(flat, source, -1), outside);
}

Value matrix_diag(const Op& op, int version) {
  Band band = band_of(op, version, 1);
  const int own_axes = band.count() == 1 ? 1 : 2;
  const Value packed = of_rank_at_least(op[0], own_axes, "the diagonals");
  band.rows = version == 1 ? -1 : op.integer(2);
  band.columns = version == 1 ? -1 : op.integer(3);
  const Value outside = version == 1 ? zero_of(packed) : as_scalar(op[4], "padding_value");
  if (band.is_main() && band.rows == -1 && band.columns == -1)
    return on_main_diagonal(packed, outside);
  const int64_t least_rows = packed.dim(-1) - std::min<int64_t>(band.high, 0);
  const int64_t least_columns = packed.dim(-1) + std::max<int64_t>(band.low, 0);
  if (band.rows == -1 && band.columns == -1) {
    band.rows = band.columns = std::max(least_rows, least_columns);
  }
  if (band.rows == -1) band.rows = least_rows;
  if (band.columns == -1) band.columns = least_columns;
  require(band.rows >= least_rows && band.columns >= least_columns &&
              (band.rows == least_rows || band.columns == least_columns),
          "diagonals of shape {} do not fit a {} by {} matrix", packed.extents(), band.rows,
          band.columns);
  return unpack(packed, batch_of(packed, own_axes), band, outside);
}

Value matrix_set_diag(const Op& op, int version) {
  const Value x = of_rank_at_least(op[0], 2, "the input");
  Band band = band_of(op, version, 2);
  if (band.is_main() && x.extent(-2).is(x.extent(-1)))
    return on_main_diagonal(of_shape(op[1], batch_of(x, 1), "the diagonals"), x);
  band.fit(x.dim(-2), x.dim(-1));
  return unpack(op[1], batch_of(x, 2), band, x);
}

Value matrix_diag_part(const Op& op, int version) {
  const Value x = of_rank_at_least(op[0], 2, "the input");
  Band band = band_of(op, version, 1);
  band.fit(x.dim(-2), x.dim(-1));
  const Extents batch = batch_of(x, 2);
  const Value flat = reshape(x, joined(batch, Extents{band.rows * band.columns}));
  if (band.count() == 1) {
    const int64_t start = band.low >= 0 ? band.low : -band.low * band.columns;
    return slice_axis(flat, -1, start, band.length(), band.columns + 1);
  }
  const Value diagonal = band.high - counting(op.graph(), band.count(), 0);
  const Value along = counting(op.graph(), band.length(), 1) - band.indent_of(diagonal);
  const Value source = (along - minimum(diagonal, 0)) * band.columns + along + maximum(diagonal, 0);
  return select(along >= 0 && along < band.length_of(diagonal), gather(flat, source, -1),
                as_scalar(op[2], "padding_value"));
}

Value matrix_band_part(const Op& op) {
  const Value x = of_rank_at_least(op[0], 2, "the input");
  const Value below = cast(as_scalar(op[1], "num_lower"), DType::I64);
  const Value above = cast(as_scalar(op[2], "num_upper"), DType::I64);
  check(below <= x.extent(-2) && above <= x.extent(-1),
        "num_lower and num_upper must not exceed the numbers of rows and columns");
  const Value diagonal =
      counting(op.graph(), x.extent(-1), 1) - counting(op.graph(), x.extent(-2), 0);
  return select((below < 0 || -diagonal <= below) && (above < 0 || diagonal <= above), x,
                zero_of(x));
}

Value diag(const Op& op) {
  const Value x = of_rank_at_least(op[0], 1, "the diagonal");
  const Band band{.rows = x.size(), .columns = x.size()};
  return reshape(unpack(reshape(x, {x.size()}), {}, band, zero_of(x)),
                 joined(x.shape(), x.shape()));
}

Value diag_part(const Op& op) {
  const Value x = of_rank_at_least(op[0], 2, "the input");
  const Shape half = subshape(x.shape(), 0, x.rank() / 2);
  of_shape(x, joined(half, half), "the input");
  const int64_t count = element_count(half);
  return reshape(slice_axis(reshape(x, {x.size()}), 0, 0, count, count + 1), half);
}

void add_versions(OpTable& table, const std::string& name, Value (*rule)(const Op&, int)) {
  for (int version = 1; version <= 3; ++version) {
    table.add(version == 1 ? name : name + "V" + std::to_string(version),
              [=](const Op& op) { return rule(op, version); });
  }
}

}  // namespace

void add_diagonals(OpTable& table) {
  add_versions(table, "MatrixDiag", matrix_diag);
  add_versions(table, "MatrixDiagPart", matrix_diag_part);
  add_versions(table, "MatrixSetDiag", matrix_set_diag);
  table.add("Diag", diag);
  table.add("DiagPart", diag_part);
  table.add("MatrixBandPart", matrix_band_part);
}

}  // namespace headrace::lower
