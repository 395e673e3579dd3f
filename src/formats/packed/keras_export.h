#pragma once

// Only Keras knows what a Keras file means, so a Python process turns it into a SavedModel.

#include <filesystem>

#include "base/file.h"

namespace headrace::formats {

/// Writes the SavedModel `result`. `scratch` is an empty folder, and messages call the file
/// `title`.
void export_keras_file(const InputFile& file, const std::string& title,
                       const std::filesystem::path& result, const std::filesystem::path& scratch);

}  // namespace headrace::formats
