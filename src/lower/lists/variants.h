#pragma once

// The arithmetic that gradients do on lists and optionals.

#include "lower/item.h"
#include "lower/op.h"

namespace headrace::lower {

/// The rule for a ZerosLike or an AddN node of dtype variant, and null for any other node.
const OpDef* variant_op(const formats::NodeDef& def);

Item zeros_like(const Item& item);
/// Elements that are not set, and empty optionals, count as zeros.
Item sum_of(const Item& a, const Item& b);

}  // namespace headrace::lower
