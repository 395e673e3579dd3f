#pragma once

// Tensors in CSV files, with a row for each element of the batch.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/model.h"

namespace headrace::formats {

struct CsvOptions {
  /// Whether the first row names the columns. Without a value, the row itself decides.
  std::optional<bool> header;
  /// The one column to take, if not empty.
  std::string column;
};

/// Columns that the header names after inputs go to those, and the other columns are ignored. If
/// there are none, the whole table is the model's only input. Each has its input's dtype and, if
/// the table allows, its rank.
NamedTensors parse_csv(std::string_view bytes, std::span<const TensorSpec> inputs,
                       const CsvOptions& options);

/// Throws unless the tensors agree on their first extent. A string that a spreadsheet would take
/// for a formula gets an apostrophe before it.
std::string serialize_csv(const NamedTensors& tensors);

}  // namespace headrace::formats
