#pragma once

#include "ir/build.h"

namespace headrace::passes {

/// A While that is being rebuilt, with its inputs in the new graph.
struct Loop {
  const ir::Graph& body;
  ir::Value proceed;
  ir::Values arguments;  ///< One for each of the body's parameters.
  size_t states;
  int64_t trips;
  /// The sizes that change from trip to trip.
  std::vector<ir::CarriedSize> carried;
  /// If sizes are carried, or found in the body: the first of their definitions.
  std::optional<int> first_definition;
  std::vector<bool> used;         ///< For each state, whether its last value is read.
  ir::GraphPtr shared_body = {};  ///< The same as `body`.

  ir::Id next(size_t state) const { return body.results()[state + 1]; }
};

/// Applies `rule` to each While. It gives the last value of each state, or none to keep the loop.
ir::GraphPtr rewrite_loops(const ir::GraphPtr& graph,
                           const std::function<ir::Values(ir::Graph& out, const Loop&)>& rule);

}  // namespace headrace::passes
