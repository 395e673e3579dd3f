// Changes of dtype.

#include <cstring>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

int mantissa_bits(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 7;
    case DType::F16: return 10;
    case DType::F32:
    case DType::C64: return 23;
    default: return 52;
  }
}

/// Clears the bits of `x`'s mantissa that `dtype` lacks, so that a cast rounds toward zero.
Value truncate_mantissa(Value x, DType dtype) {
  if (is_complex(x.dtype())) {
    return map(Fn::Complex, {truncate_mantissa(map(Fn::Real, {x}), dtype),
                             truncate_mantissa(map(Fn::Imag, {x}), dtype)});
  }
  const int lost = mantissa_bits(x.dtype()) - mantissa_bits(dtype);
  // TensorFlow ignores Truncate from float64 to bfloat16.
  const bool ignored = x.dtype() == DType::F64 && dtype == DType::BF16;
  if (lost <= 0 || size_of(x.dtype()) < 4 || ignored) return x;
  const Value bits = bitcast(x, x.dtype() == DType::F32 ? DType::U32 : DType::U64);
  return select(is_nan(x), x, bitcast(bits >> lost << lost, x.dtype()));
}

Value cast_op(const Op& op) {
  const DType dtype = op.attr_dtype("DstT");
  // TensorFlow has no vector code for these casts, so they wrap where a float's would saturate.
  if (is_complex(op[0].dtype()) && is_integer(dtype) && size_of(dtype) <= 2) {
    return cast(cast(op[0], DType::I32), dtype);
  }
  const auto is_inexact = [](DType t) { return is_float(t) || is_complex(t); };
  const bool truncate =
      op.attr_bool("Truncate", false) && is_inexact(op[0].dtype()) && is_inexact(dtype);
  return cast(truncate ? truncate_mantissa(op[0], dtype) : op[0], dtype);
}

void copy_bytes(std::span<const Tensor> inputs, std::span<Tensor> outputs, Workers& /*workers*/) {
  if (inputs[0].size() > 0) std::memcpy(outputs[0].raw(), inputs[0].raw(), inputs[0].bytes());
}

// A wider element becomes a last axis of narrower ones, and the other way round.
Value bitcast_op(const Op& op) {
  const Value x = op[0];
  const DType dtype = op.attr_dtype("type");
  require(is_plain(x.dtype()) && is_plain(dtype) && dtype != DType::Bool, "cannot bitcast {} to {}",
          x.dtype(), dtype);
  const auto from = static_cast<int64_t>(size_of(x.dtype()));
  const auto to = static_cast<int64_t>(size_of(dtype));
  if (from == to) return bitcast(x, dtype);
  Extents shape = x.extents();
  if (from > to) {
    shape.push_back(from / to);
  } else {
    require(x.rank() > 0 && x.extent(-1) == to / from,
            "a bitcast from {} to {} needs a last axis of {}, but the shape is {}", x.dtype(),
            dtype, to / from, shape);
    shape.pop_back();
  }
  return call(op.graph(), {{"bitcast", copy_bytes}, {{dtype, shape}}}, {x})[0];
}

}  // namespace

void add_casts(OpTable& table) {
  table.add("Bitcast", bitcast_op);
  table.add("Cast", cast_op);
}

}  // namespace headrace::lower
