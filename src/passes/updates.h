#pragma once

// Which tensors are older ones with a few elements replaced, and so can share their buffers.

#include <optional>

#include "ir/graph.h"

namespace headrace::passes {

/// The parameter that a value is, apart from its shape and from updates.
struct Descent {
  int param;
  bool is_updated;
};

/// Follows updates, scatters, the states of loops and the results of branches down to a parameter.
std::optional<Descent> descent_of(const ir::Graph& graph, ir::Id id);
/// The operand of a Case from which a result descends in some arm, with as many elements in all.
/// One that is updated is preferred.
std::optional<Descent> descent_in_arms(const ir::Node& branch, int result);
/// The stored nodes whose buffers a node would best work in, for the few elements that it changes.
std::vector<ir::Id> updated_by(const ir::Graph& graph, const ir::Node& node);

}  // namespace headrace::passes
