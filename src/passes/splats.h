#pragma once

#include <optional>

#include "base/elements.h"
#include "ir/group.h"

namespace headrace::passes {

/// The float that every element of a node holds, if the node only repeats one constant.
inline std::optional<double> splat_at(const ir::Graph& graph, ir::Id id) {
  const ir::Node& source = graph[ir::source_of(graph, id)];
  if (source.prim != ir::Prim::Constant || !source.count.is(1) || !is_float(source.type.dtype) ||
      source.constant()->versioned() != nullptr)
    return std::nullopt;
  return to_doubles(source.constant()->tensor())[0];
}

}  // namespace headrace::passes
