#pragma once

#include "ir/group.h"

namespace headrace::passes {

/// Decides which nodes are stored and which are computed where they are used. Every group comes
/// after those whose outputs it reads, and effects keep their order.
std::vector<ir::Group> fuse(const ir::Graph& graph);

/// Joins groups of one size into kernels with several outputs. `groups` must be in order.
std::vector<ir::Group> merge_groups(const ir::Graph& graph, std::vector<ir::Group> groups);

}  // namespace headrace::passes
