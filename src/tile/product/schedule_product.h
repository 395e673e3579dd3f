#pragma once

#include "tile/schedule.h"

namespace headrace::tile {

/// For a group whose anchor is a Dot.
Scheduled schedule_product(const IsolatedGroup& subject, const Options& options);

}  // namespace headrace::tile
