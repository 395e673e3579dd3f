#pragma once

// Compositions that move elements by index, and the library calls that find indices.

#include "kernels/arrays/scan.h"
#include "lower/op.h"

namespace headrace::lower {

/// `x` with its first `axes` axes merged into one.
Value merge_leading(Value x, int axes);
/// Gathers along `axis`, pairing the first `batch_dims` axes of `x` and `indices`. Unchecked.
Value gather_batched(Value x, Value indices, int axis, int batch_dims);
/// Combines `updates`, whose leading axes are those of `indices`, into the rows of `x`. Indices out
/// of range are dropped. Add joins strings. Max and Min skip an update of NaN, and keep NaN in `x`.
Value scatter_rows(Value x, Value indices, Value updates, Fn combine);
/// Pads by reflection. `paddings` holds a pair for each axis; `mode` is REFLECT or SYMMETRIC.
Value mirror_pad(Value x, const Shape& paddings, const std::string& mode);
/// The elements of input `input`, which must be a matrix of `rank` pairs of sizes.
Shape padding_pairs(const Op& op, int input, int rank);

Value cumulative(Value x, int axis, kernels::ScanSpec spec);

struct Repeats {
  Value first;    ///< For each row, the first that equals it.
  Value earlier;  ///< How many equal rows precede it.
};
/// Compares the slices of `x` along its first axis, as `==` would.
Repeats find_repeats(Value x);
/// The coordinates of the true elements of `mask`, one a row.
Value true_coordinates(const Op& op, Value mask);
/// The positions of the true elements of a vector.
Value true_positions(const Op& op, Value mask);

struct Distinct {
  Value elements;  ///< In order of first appearance.
  Value places;    ///< Each element's position among them.
};
/// Compares the slices of `x` along its first axis, as `==` would. The places are of `dtype`.
Distinct distinct_rows(const Op& op, Value x, DType dtype);

/// The entries of a sparse tensor by row, with one more at the start of each row that had none.
struct FilledRows {
  Value indices;
  Value sources;    ///< For each entry, which it was before, or -1 if it is new.
  Value was_empty;  ///< For each row.
  Value places;     ///< Where each entry went.
};
FilledRows fill_empty_rows(const Op& op, Value indices, const Extent& rows);

// What the functions above promise about the indices that they give.

/// The count for which `ids` hold each number of [0, count) and no other, if that is known. A cast
/// to int32 is taken not to wrap, so the ids must still be checked.
std::optional<Extent> count_named_by(Value ids);
/// Whether `indices` are known to differ from one another.
bool are_known_distinct(Value indices);
/// Whether `indices` are known to be in [0, limit).
bool is_known_within(Value indices, const Extent& limit);

}  // namespace headrace::lower
