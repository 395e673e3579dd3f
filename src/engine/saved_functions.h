#pragma once

#include "formats/model_file.h"

namespace headrace::engine {

/// Gives a signature to each function that the saved object holds as an attribute, as
/// `tf.saved_model.load` would find it: "__call__", "encode" or "encoder.call". A function's later
/// traces are "encode#1" and so on. Existing signatures are kept.
void add_function_signatures(const formats::ModelFile& file, formats::MetaGraph& meta);

}  // namespace headrace::engine
