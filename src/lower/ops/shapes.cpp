// Ops that read, change or check shapes, and ops that make a tensor from a shape.

#include <algorithm>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

Value sizes(const Op& op, const Extents& values) {
  const DType dtype = op.attr_dtype("out_type", DType::I32);
  for (const Extent& value : values) {
    // One extent that depends on data is taken to fit, as in lower/stages/sizes.cpp.
    if (value.depends_on_data()) continue;
    require(dtype == DType::I64 || index_dtype(value) == dtype, "{} does not fit {}", value, dtype);
  }
  return integers(op.graph(), dtype, values);
}

Value size_op(const Op& op) {
  const Extent count = op[0].count();
  const Value size = reshape(sizes(op, {count}), {});
  if (count.depends_on_data() && size.dtype() == DType::I32 && op[0].rank() > 1)
    check(integer(op.graph(), DType::I64, count) <= INT32_MAX, "the size does not fit int32");
  return size;
}

Values shape_n(const Op& op) {
  Values shapes;
  for (Value x : op.inputs()) shapes.push_back(sizes(op, x.extents()));
  return shapes;
}

/// An input that holds a shape. Old graphs give a scalar for a vector of one.
Value shape_vector(const Op& op, int input) {
  require(op[input].rank() <= 1, "a shape must be a vector, but has shape {}", op[input].extents());
  return op[input];
}

Extents shape_input(const Op& op, int input) {
  return op.counts(shape_vector(op, input), "a shape");
}

/// Whether the same extents are zero in both shapes, in any call.
bool are_empty_alike(Extents a, Extents b) {
  for (Extents* shape : {&a, &b})
    std::erase_if(*shape, [](const Extent& e) { return !e.is(0) && !e.may_be_zero(); });
  return std::ranges::is_permutation(a, b, &Extent::is);
}

Value reshape_op(const Op& op) {
  const Value x = op[0];
  Extents shape = op.extents(shape_vector(op, 1));
  const auto free = std::ranges::find_if(shape, [](const Extent& e) { return e.is(-1); });
  if (free == shape.end()) return reshape(x, shape);
  // Extents that may be zero on both sides cancel, whether they are zero or not.
  const bool cancels = are_empty_alike(x.extents(), shape);
  const auto is_zero = [&](const Extent& e) {
    return e.may_be_zero() ? !cancels && e == 0 : e.is(0);
  };
  if (std::ranges::any_of(shape, is_zero)) {
    // Between two empty shapes, the free extent is inferred from the extents that are not zero.
    const auto nonzero_count = [](Shape extents) {
      std::erase(extents, 0);
      return element_count(extents);
    };
    *free = 1;
    *free = nonzero_count(x.shape()) / nonzero_count(shape.fixed());
  }
  return reshape(x, shape);
}

Value squeeze_op(const Op& op) {
  const Value x = op[0];
  const Shape listed = op.attr_ints("squeeze_dims");
  std::vector<bool> dropped(x.rank(), listed.empty());
  for (int64_t axis : listed) {
    require(x.extent(axis) == 1, "cannot squeeze axis {} of shape {}", axis, x.extents());
    dropped[normalize_axis(axis, x.rank())] = true;
  }
  Extents shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!dropped[axis] || x.extent(axis) != 1) shape.push_back(x.extent(axis));
  }
  return reshape(x, shape);
}

Value transpose_op(const Op& op) {
  of_rank(op[1], 1, "the permutation");
  Shape permutation = op.ints(1);
  for (int64_t& axis : permutation) axis = normalize_axis(axis, op[0].rank());
  return transpose(op[0], permutation);
}

Value broadcast_args(const Op& op) {
  return integers(op.graph(), op[0].dtype(), broadcast_shapes(op.extents(0), op.extents(1)));
}

// The axes over which the gradient of each operand of a broadcast is summed.
Values broadcast_gradient_args(const Op& op) {
  const std::array shapes = {op.extents(0), op.extents(1)};
  const int64_t rank = std::ssize(broadcast_shapes(shapes[0], shapes[1]));
  const bool differ = !shapes[0].is(shapes[1]);
  Values results;
  for (const Extents& shape : shapes) {
    const int64_t added = rank - std::ssize(shape);
    Shape axes;
    for (int64_t axis = 0; axis < rank && differ; ++axis) {
      if (axis < added || shape[axis - added] == 1) axes.push_back(axis);
    }
    results.push_back(integers(op.graph(), op[0].dtype(), axes));
  }
  return results;
}

Value check_numerics(const Op& op) {
  const Value x = widen(op[0]);
  const std::string message = op.attr_string("message", "");
  check(!is_nan(x), message + " : Tensor had NaN values");
  check(is_finite(x), message + " : Tensor had Inf values");
  return op[0];
}

// Only the count must be known, so a range may start at a loop's counter.
Value range(const Op& op) {
  const Value start = widen(as_scalar(op[0], "start"));
  const Value limit = widen(as_scalar(op[1], "limit"));
  const Value delta = widen(as_scalar(op[2], "delta"));
  // A known step spares the comparisons that a size which depends on data would not settle.
  const double step = splat_of(delta).value_or(0);
  Value count;
  if (is_float(start.dtype())) {
    count = cast(map(Fn::Ceil, {abs((limit - start) / delta)}), DType::I64);
  } else {
    const auto wide = [](Value x) { return cast(x, DType::I64); };
    const Value gap = abs(wide(limit) - wide(start));
    count = std::abs(step) == 1 ? gap : select(gap > 0, (gap - 1) / abs(wide(delta)) + 1, gap);
  }
  const Value valid = step > 0   ? start <= limit
                      : step < 0 ? start >= limit
                                 : (delta > 0 && start <= limit) || (delta < 0 && start >= limit);
  const Extent size =
      op.counts(select(valid, count, -1), "the number of steps of delta from start to limit")[0];
  return cast(start + iota(op.graph(), start.dtype(), {size}) * delta, op[0].dtype());
}

Value lin_space(const Op& op) {
  const Value start = widen(as_scalar(op[0], "start"));
  const Value stop = widen(as_scalar(op[1], "stop"));
  const int64_t count = op.integer(2);
  require(count > 0, "the number of points must be positive, but is {}", count);
  if (count == 1) return reshape(op[0], {1});
  const Value steps = positions(op.graph(), count);
  const Value points = start + (stop - start) / (count - 1) * cast(steps, start.dtype());
  return cast(select(steps == count - 1, stop, points), op[0].dtype());
}

Value one_hot(const Op& op) {
  const int rank = op[0].rank() + 1;
  const int axis = normalize_axis(op.attr_int("axis", -1), rank);
  const Extent depth = op.counts(as_scalar(op[1], "depth"), "depth")[0];
  const DType dtype = op[0].dtype() == DType::I64 ? DType::I64 : index_dtype(depth);
  const Value classes = along_axis(iota(op.graph(), dtype, {depth}), axis, rank);
  return select(expand_dims(cast(op[0], dtype), axis) == classes, as_scalar(op[2], "on_value"),
                as_scalar(op[3], "off_value"));
}

Value invert_permutation(const Op& op) {
  const Value x = of_rank(op[0], 1, "the permutation");
  const Value inverse =
      scatter(full_like(x, -1), x, iota(op.graph(), x.dtype(), x.extents()), Fn::None);
  check(inverse >= 0, "the input is not a permutation");
  return inverse;
}

Value unravel_index(const Op& op) {
  const Value dims = of_rank(op[1], 1, "dims");
  Value rest = op[0];
  require(rest.rank() <= 1 && rest.size() > 0 && dims.size() > 0 && dims.size() <= kMaxRank,
          "cannot unravel indices of shape {} by dims of shape {}", rest.shape(), dims.shape());
  check(dims > 0, "dims must be positive");
  Values coordinates(dims.size());
  for (int64_t axis = dims.size(); axis-- > 0;) {
    const Value extent = squeeze(slice_axis(dims, 0, axis, 1), 0);
    coordinates[axis] = rem(rest, extent);
    rest = rest / extent;
  }
  check(rest == 0 && op[0] >= 0, "an index is out of range for dims");
  return stack(coordinates, 0);
}

/// For each letter of `wanted`, its position in `given`.
Shape letter_positions(const std::string& wanted, const std::string& given) {
  require((given.size() == 4 || given.size() == 5) &&
              std::is_permutation(wanted.begin(), wanted.end(), given.begin(), given.end()),
          "formats \"{}\" and \"{}\" must order the same 4 or 5 letters", wanted, given);
  Shape result;
  for (char letter : wanted) result.push_back(static_cast<int64_t>(given.find(letter)));
  return result;
}

Value data_format_dim_map(const Op& op) {
  const Shape targets =
      letter_positions(op.attr_string("src_format", "NHWC"), op.attr_string("dst_format", "NCHW"));
  const Value rank = integer(op.graph(), op[0].dtype(), std::ssize(targets));
  return gather(integers(op.graph(), op[0].dtype(), targets), floor_mod(op[0], rank), 0);
}

Value data_format_vec_permute(const Op& op) {
  const Value x = of_rank_at_least(op[0], 1, "the input");
  std::string source = op.attr_string("src_format", "NHWC");
  std::string target = op.attr_string("dst_format", "NCHW");
  letter_positions(target, source);
  if (x.dim(0) == std::ssize(source) - 2) {
    const auto is_not_spatial = [](char letter) { return letter == 'N' || letter == 'C'; };
    std::erase_if(source, is_not_spatial);
    std::erase_if(target, is_not_spatial);
  }
  require(x.dim(0) == std::ssize(source), "shape {} does not fit format \"{}\"", x.shape(), source);
  Values rows;
  for (char letter : target) {
    rows.push_back(slice_axis(x, 0, static_cast<int64_t>(source.find(letter)), 1));
  }
  return concat(rows, 0);
}

}  // namespace

void add_shapes(OpTable& table) {
  table.add("Rank", [](const Op& op) { return integer(op.graph(), DType::I32, op[0].rank()); });
  table.add("Shape", [](const Op& op) { return sizes(op, op[0].extents()); });
  table.add("ShapeN", shape_n).outputs({{"output", "N"}});
  table.add("Size", size_op);
  table.add("BroadcastArgs", broadcast_args);
  table.add("BroadcastGradientArgs", broadcast_gradient_args).outputs({{"r0"}, {"r1"}});

  table.add("BroadcastTo", [](const Op& op) { return broadcast_to(op[0], shape_input(op, 1)); });
  table.add("ConjugateTranspose", [](const Op& op) { return conj(transpose_op(op)); });
  table.add("ExpandDims", [](const Op& op) {
    return expand_dims(op[0], normalize_axis(op.integer(1), op[0].rank() + 1));
  });
  table.add("Reshape", reshape_op);
  table.add("Squeeze", squeeze_op);
  table.add("Transpose", transpose_op);

  table.add("CheckNumerics", check_numerics).stateful();
  table.add("CheckNumericsV2", check_numerics).stateful();

  table.add("Empty", [](const Op& op) {
    return zeros(op.graph(), {op.attr_dtype("dtype"), shape_input(op, 0)});
  });
  table.add("Fill", [](const Op& op) {
    return broadcast_to(as_scalar(op[1], "the value"), shape_input(op, 0));
  });
  table.add("LinSpace", lin_space);
  table.add("OneHot", one_hot);
  table.add("OnesLike", [](const Op& op) { return full_like(op[0], 1); });
  table.add("Range", range);
  table.add("ZerosLike", [](const Op& op) { return zeros(op.graph(), op[0].type()); });

  table.add("DataFormatDimMap", data_format_dim_map);
  table.add("DataFormatVecPermute", data_format_vec_permute);
  table.add("InvertPermutation", invert_permutation);
  table.add("UnravelIndex", unravel_index);
}

}  // namespace headrace::lower
