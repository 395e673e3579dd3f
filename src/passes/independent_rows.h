#pragma once

// Proves that a graph treats the rows of a batch one by one, so that a server may join requests.
//
//   relu(x @ w)        row p of the result needs row p of x, and all of w
//   x - mean(x, 0)     row p of the result needs every row of x, so there is no proof
//   x / size(x, 0)     row p of the result needs the number of rows, so there is none either

#include <span>

#include "ir/graph.h"

namespace headrace::passes {

/// Whether row p of each of `results` follows from row p of the parameters alone, and whether every
/// check that a batch passes is passed by each of its rows. `rows` is the symbol for their number.
/// It is the first extent of each parameter that holds the batch, and no extent of any other.
/// False means "not known". It records no guard.
bool rows_are_independent(const ir::Graph& graph, std::span<const ir::Id> results,
                          const Extent& rows);

}  // namespace headrace::passes
