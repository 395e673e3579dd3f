#pragma once

// Tensors in JSON, as nested arrays.

#include <span>
#include <string>
#include <string_view>

#include "headrace/model.h"

namespace headrace::formats {

/// Takes an array for the model's only input, an object with a key for each input, an array of such
/// objects with one for each row, or a request to TensorFlow Serving. Each tensor has its input's
/// dtype. A `key` that is not empty picks one member of the outer object, or of each row.
NamedTensors parse_json(std::string_view bytes, std::span<const TensorSpec> inputs,
                        const std::string& key);

/// The same for a file that is known to hold a row on each line, even if it has only one.
NamedTensors parse_json_lines(std::string_view bytes, std::span<const TensorSpec> inputs,
                              const std::string& key);

/// A vector of serialised tf.train.Examples, from an array of objects that map features to lists.
Tensor parse_examples(std::string_view bytes);

/// {"outputs": {NAME: {"dtype", "shape", "values"}}}. What JSON lacks is written as "NaN",
/// "Infinity", {"re", "im"} and, for bytes that are not UTF-8, {"b64"}; `parse_json` reads all
/// four.
std::string serialize_json(const NamedTensors& tensors);

}  // namespace headrace::formats
