#pragma once

#include "engine/load/object_nodes.h"

namespace headrace::engine {

/// Makes the main graph restore and save the state that the model's objects describe. A SavedModel
/// may have no ops for that (`experimental_skip_saver`), or ops that miss some variables (Keras 3).
void complete_saver(ObjectNodes& nodes);

}  // namespace headrace::engine
