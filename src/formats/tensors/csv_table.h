#pragma once

// The cells of a CSV file, whichever program wrote it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::formats {

struct CsvRow {
  int64_t line = 0;
  std::vector<std::string> cells;
};

struct CsvTable {
  /// At least one, and all of one length. Blank rows, titles and columns that are empty at the end
  /// of every row are left out.
  std::vector<CsvRow> rows;
  char separator = ',';
};

/// Finds the encoding, the line ends and the separator by itself. With `numeric`, spaces may be the
/// separator, and lines that start with # are comments.
CsvTable parse_csv_table(std::string_view bytes, bool numeric);

}  // namespace headrace::formats
