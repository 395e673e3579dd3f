#pragma once

// Overlaps the trips of a loop whose body is one long chain, such as Philox, Box-Muller and then
// exp. A CPU looks only some way ahead, so it would wait for each link of the chain in turn.
//
//   before:  for i: y[i] = g(f(i))
//   after:   t = f(0);  for i: { y[i] = g(t);  t = f(i + 1) }    with the code of f and g mixed
//
// Every value is computed by the same instructions as before, so no result changes.

#include "tile/kernel.h"

namespace headrace::tile {

/// Rewrites the innermost loops for which that is safe and is expected to pay.
Kernel stagger_loops(Kernel kernel, const Target& target);

}  // namespace headrace::tile
