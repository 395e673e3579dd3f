#pragma once

#include "tile/product/right_operand.h"

namespace headrace::tile {

/// The innermost loop of a product: the sums of `height` rows by one strip, over the present block
/// of the depth. They come row by row, a vector at a time.
Exprs multiply_tile(const Product& product, const RightOperand::Reader& right, const Index& top,
                    int height);

/// Whether every load of the left operand depends on the depth, and so stays in the loop over it.
bool left_loads_follow_depth(const Product& product);

}  // namespace headrace::tile
