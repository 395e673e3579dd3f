#include "tile/math.h"

namespace headrace::tile {

Expr compute(Fn fn, const Exprs& operands) {
  Builder& builder = *operands.at(0).builder;
  const DType dtype = operands.back().dtype();
  if (fn == Fn::Select || (dtype != DType::F16 && dtype != DType::BF16)) {
    return builder.apply(fn, operands);
  }
  Exprs wide;
  for (Expr x : operands) wide.push_back(builder.cast(x, DType::F32));
  const Expr result = compute(fn, wide);
  return result.dtype() == DType::F32 ? builder.cast(result, dtype) : result;
}

}  // namespace headrace::tile
