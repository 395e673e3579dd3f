#pragma once

// Which traces of a saved `tf.function` TensorFlow runs when it is called with tensors alone, as in
// `tf.saved_model.load(path)(x)`: those whose Python arguments all have their default values.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/models/arguments.h"

namespace headrace::engine {

struct Trace {
  /// Its name in the graph's library.
  std::string name;
  const formats::ConcreteFunction* described = nullptr;
  std::vector<formats::Argument> arguments;
};

/// Such as "x=float32[?, 3], training=False".
std::string arguments_text(const Trace& trace);
/// The argument that holds one of the trace's inputs, or null.
const formats::Argument* argument_of(const Trace& trace, const formats::StructureLeaf& input);
/// What TensorFlow feeds an input that the caller leaves out, or an undefined tensor.
Tensor default_of(const Trace& trace, const formats::StructureLeaf& input);

/// The positions of the traces, in the order in which TensorFlow tries them. There are several if
/// they take different dtypes or shapes, and none if the caller has to name one.
std::vector<size_t> default_traces(std::span<const Trace> traces);

}  // namespace headrace::engine
