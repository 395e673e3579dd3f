#pragma once

#include "tile/builder.h"

namespace headrace::tile {

/// `fn` of operands of any dtype that the tile IR holds, float16 and bfloat16 included. The common
/// transcendental functions become inline vector code. Not for Cast and Bitcast.
Expr compute(Fn fn, const Exprs& operands);

}  // namespace headrace::tile
