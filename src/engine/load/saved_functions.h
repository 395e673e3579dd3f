#pragma once

// The functions that a SavedModel's objects hold as attributes, as signatures. They are named as
// `tf.saved_model.load` would find them: "__call__", "encode" or "encoder.call". Such a name stands
// for the function's default traces, and "encode#0", "encode#1" and so on for one trace each.

#include <optional>
#include <string>
#include <vector>

#include "engine/load/object_nodes.h"

namespace headrace::engine {

struct SavedFunction {
  /// The traces to choose among at each call. They have the same keys.
  std::vector<formats::SignatureDef> traces;
  /// What they were traced with.
  std::string arguments;
};

/// The public functions near the root, with no more than a few dozen.
std::vector<std::string> function_names(const ObjectNodes& nodes);
/// The names of a function's traces, unless it has only one and its own name stands for that.
std::vector<std::string> trace_names(const ObjectNodes& nodes, const std::string& function);

/// Adds the nodes that call it to the graph. Gives no value if the model has no such function, and
/// throws if it has one that cannot be loaded under this name.
std::optional<SavedFunction> add_function(ObjectNodes& nodes, const std::string& name);

}  // namespace headrace::engine
