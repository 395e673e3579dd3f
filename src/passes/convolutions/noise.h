#pragma once

// Which values may carry more than rounding error.
//
// A sum of whole numbers, or of zeros, is exact in any order, and programs rely on that: they take
// its floor, its root, or its largest element. Winograd's method gives 3.9999998 for 4 and -1e-7
// for 0, which we call noise. Noise is harmless only if it stays small all the way to a result, or
// until a product that rounds anyway hides it.

#include <vector>

#include "ir/graph.h"

namespace headrace::passes {

/// Whether a tensor has many fine fractions of either sign, so that a product with it rounds. Whole
/// numbers, simple fractions and averaging filters keep exact values exact, or keep their sign.
bool looks_learnt(const Tensor& weights);

/// For each node, whether every path from it is known to be continuous, and finite near zero, up to
/// a rounding product or a final result. A path through anything unknown, such as library code or a
/// loop, is not. If `results_are_final` is false, the graph's results are unknown users too.
std::vector<bool> tolerates_noise(const ir::Graph& graph, bool results_are_final);

}  // namespace headrace::passes
