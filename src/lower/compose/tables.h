#pragma once

#include "kernels/arrays/lookup_table.h"
#include "lower/op.h"

namespace headrace::lower {

using Table = std::shared_ptr<kernels::LookupTable>;

/// The lookup table that an input names.
inline Table table_at(const Op& op, int input) {
  auto table = std::dynamic_pointer_cast<kernels::LookupTable>(op.resource_at(input));
  require(table != nullptr, "the handle does not name a lookup table");
  return table;
}

}  // namespace headrace::lower
