#pragma once

// The Python arguments that a saved `tf.function` was traced with, beside its parameters' defaults.

#include <optional>
#include <string>
#include <vector>

#include "formats/models/saved_model.h"

namespace headrace::formats {

struct PythonValue {
  /// Much as Python prints it, with a tensor's spec as `float32[?, 3]`.
  std::string text;
  /// The same for values that Python finds equal, such as 1, 1.0 and True. All dense tensors' specs
  /// are the same here.
  std::string identity;
  /// Whether it is or holds the spec of a tensor.
  bool has_tensors = false;
  /// Whether it is or holds a value that the trace has built in: a number, a string, None...
  bool has_constants = false;
  /// For a number, a bool, a string or a constant tensor: its value. Otherwise undefined.
  Tensor tensor;
};

struct Argument {
  /// Empty for a positional argument that no parameter names.
  std::string name;
  /// How the paths of its tensors start: see StructureLeaf.
  std::vector<std::string> path;
  PythonValue value;
  std::optional<PythonValue> default_value;
};

/// The positional arguments in order, and then the keywords by name. Throws DataLoss.
std::vector<Argument> read_arguments(const SavedObject& function, const ConcreteFunction& trace);

}  // namespace headrace::formats
