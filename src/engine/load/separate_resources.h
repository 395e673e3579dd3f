#pragma once

// In a SavedModel from TensorFlow 2, each object has a table or a handle of its own, for as long as
// the model lives. The main graph does not always say so: it may create them anonymously, or under
// a name that another object uses too.

#include "formats/models/graph_def.h"

namespace headrace::engine {

/// Gives the resources that the main graph's nodes create names of their own, from `first_node` on.
/// Returns whether there was one that needed a name.
bool separate_resources(formats::GraphDef& graph, size_t first_node = 0);

}  // namespace headrace::engine
