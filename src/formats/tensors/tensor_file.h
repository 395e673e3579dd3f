#pragma once

// A model's inputs and outputs in files: .npy, .npz, JSON and CSV.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/model.h"

namespace headrace::formats {

struct TensorFileOptions {
  /// The one array, key or column to take, if not empty.
  std::string member;
  /// Whether a CSV file's first row names the columns. Without a value, the row itself decides.
  std::optional<bool> csv_header;
};

/// The values that a file gives for some of `inputs`, at least one, by the inputs' names. Arrays,
/// keys and columns are matched by name, and a file without names is for the only input.
///
/// The bytes decide the format, and then the extension of `name`. Text takes its input's dtype; an
/// array keeps its own. For a string input, a file of any other kind is itself the string.
NamedTensors parse_tensor_file(std::string_view bytes, const std::string& name,
                               std::span<const TensorSpec> inputs,
                               const TensorFileOptions& options);
/// The same from a file or a pipe; "-" is standard input. Errors name the path.
NamedTensors read_tensor_file(const std::string& path, std::span<const TensorSpec> inputs,
                              const TensorFileOptions& options);

/// Whether the path ends in .npz, .npy, .json or .csv.
bool is_tensor_file_name(const std::string& path);
/// Writes the format that the path's extension names. A .npy file takes one tensor.
void write_tensor_file(const std::string& path, const NamedTensors& tensors);

}  // namespace headrace::formats
