// Ops that only XLA runs, which programs written for it call directly. For example, the text
// generators of `transformers` keep their caches with the dynamic slices.

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// A scalar for each axis of input 0, from the vector at `input`. The primitives that take them
/// clamp them so that the slice fits, as XLA does.
Values starts_of(const Op& op, int input) {
  const Value vector = of_shape(op[input], {op[0].rank()}, "the start indices");
  Values starts;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const Value start = squeeze(slice_axis(vector, 0, axis, 1), 0);
    const std::optional<Tensor> known = op.if_known(start);
    starts.push_back(known ? constant(op.graph(), *known) : start);
  }
  return starts;
}

Value xla_dynamic_slice(const Op& op) {
  Value x = op[0];
  of_shape(op[2], {x.rank()}, "the sizes");
  const Extents sizes = op.extents(2);
  const Values starts = starts_of(op, 1);
  for (int axis = 0; axis < x.rank(); ++axis) x = dynamic_slice(x, axis, starts[axis], sizes[axis]);
  return x;
}

/// `x` with `update` written into it. Their extents agree on the axes before `axis`.
Value updated_from_axis(Value x, Value update, const Values& starts, int axis) {
  if (axis == x.rank()) return update;
  const Value band = dynamic_slice(x, axis, starts[axis], update.extent(axis));
  return dynamic_update(x, updated_from_axis(band, update, starts, axis + 1), axis, starts[axis]);
}

Value xla_dynamic_update_slice(const Op& op) {
  const Value update = of_rank(op[1], op[0].rank(), "the update");
  require(update.dtype() == op[0].dtype(), "cannot write {} into {}", update.dtype(),
          op[0].dtype());
  return updated_from_axis(op[0], update, starts_of(op, 2), 0);
}

Value xla_pad(const Op& op) {
  const auto widths = [&](int input, std::string_view what) {
    of_shape(op[input], {op[0].rank()}, what);
    return op.ints(input);
  };
  return pad(op[0], widths(2, "padding_low"), widths(3, "padding_high"), op[1],
             widths(4, "padding_interior"));
}

// Gives the operand of lower rank the other's rank. Input 2 says where its axes go.
Values xla_broadcast_helper(const Op& op) {
  Values operands = op.inputs(0, 2);
  const Shape axes = op.ints(2);
  const int rank = std::max(operands[0].rank(), operands[1].rank());
  Value& lesser = operands[operands[0].rank() < operands[1].rank() ? 0 : 1];
  if (axes.empty() && (lesser.rank() == 0 || lesser.rank() == rank)) return operands;
  require(std::ssize(axes) == lesser.rank(), "broadcast_dims {} do not fit shape {}", axes,
          lesser.shape());
  Shape shape(rank, 1);
  for (int i = 0; i < lesser.rank(); ++i) {
    require(axes[i] >= (i == 0 ? 0 : axes[i - 1] + 1) && axes[i] < rank,
            "broadcast_dims {} must rise, and be axes of a tensor of rank {}", axes, rank);
    shape[axes[i]] = lesser.dim(i);
  }
  lesser = reshape(lesser, shape);
  return operands;
}

}  // namespace

void add_xla(OpTable& table) {
  table.add("XlaBroadcastHelper", xla_broadcast_helper).outputs({{"lhs_output"}, {"rhs_output"}});
  table.add("XlaDynamicSlice", xla_dynamic_slice);
  table.add("XlaDynamicUpdateSlice", xla_dynamic_update_slice);
  table.add("XlaPad", xla_pad);

  // These are hints to XLA's compiler, and change no value.
  table.add("XlaOptimizationBarrier", [](const Op& op) { return op.inputs(); })
      .outputs({{"output", "T"}});
  for (const char* name : {"XlaSetBound", "XlaSharding"}) {
    table.add(name, [](const Op& op) { return op[0]; });
  }
}

}  // namespace headrace::lower
