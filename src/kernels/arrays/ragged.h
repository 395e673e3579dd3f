#pragma once

#include <optional>

#include "base/object.h"
#include "kernels/support.h"

namespace headrace::kernels {

/// Values, and the checked row splits of each level above them, outermost first.
struct Ragged {
  /// `parts` is the splits, then the values.
  static Ragged read(Inputs parts);
  /// The splits in `split_type`, then the values.
  Tensors parts(DType split_type) const;
  int64_t rows() const { return splits.empty() ? values.dim(0) : std::ssize(splits[0]) - 1; }

  std::vector<Shape> splits;
  Tensor values;
};

/// The listed rows. Each axis of `indices` but the last adds a level.
Ragged ragged_gather(const Ragged& ragged, const Tensor& indices, Workers& workers);
/// `shape` has an extent for each level and each axis of the values, and -1 where the longest row
/// decides. `otherwise` has one element, or the shape of one value.
Tensor ragged_to_dense(const Ragged& ragged, Shape shape, const Tensor& otherwise,
                       Workers& workers);
/// The splits that sorted row numbers stand for.
Shape splits_from_rows(const Shape& row_of_value, int64_t rows);
Shape rows_from_splits(const Shape& splits);

/// A Variant tensor of one ragged tensor, or with `by_row` of one for each row.
Tensor ragged_to_variant(const Ragged& ragged, bool by_row, Workers& workers);
/// Stacks the ragged tensors of a Variant tensor, each axis of which adds a level. Each has
/// `levels` levels and values of `dtype`.
Ragged ragged_from_variant(const Tensor& variants, int64_t levels, DType dtype);

/// How the members of a cross are combined.
struct Crossing {
  bool hashed = false;
  std::string separator = "_X_";
  int64_t buckets = 0;  ///< 0 for no limit.
  /// What a hash starts from. Without it, the first member does.
  std::optional<uint64_t> seed;
  bool operator==(const Crossing&) const = default;
};
/// The cartesian product of each row of `columns`, which have one level and integers or strings.
Ragged cross(const std::vector<Ragged>& columns, const Crossing& crossing, Workers& workers);

}  // namespace headrace::kernels
