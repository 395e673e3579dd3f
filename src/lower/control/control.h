#pragma once

// The rules of loops and branches. Each becomes one IR node if its bodies lower in one stage with
// fixed shapes, and otherwise a request, whose bodies run in stages of their own.

#include "lower/site.h"

namespace headrace::lower {

Items lower_loop(Site& site);
Items lower_branch(Site& site);

}  // namespace headrace::lower
