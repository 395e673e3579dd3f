#pragma once

#include <map>
#include <string>

#include "formats/models/graph_def.h"

namespace headrace::engine {

/// Turns the variables among `graph`'s nodes into constants, whose values `variables` gives by
/// resource key, and adds the functions of `source` that the nodes call, rewritten to take values
/// instead of handles. Throws Unimplemented on a table, or on an op that needs a real variable.
void replace_variables(const formats::GraphDef& source, std::map<std::string, Tensor> variables,
                       formats::GraphDef& graph);

}  // namespace headrace::engine
