#pragma once

// LevelDB's sorted table, which is the format of a checkpoint's index.

#include <map>
#include <string>
#include <string_view>

namespace headrace::formats {

using Table = std::map<std::string, std::string>;

/// Checks every block's CRC. Throws DataLoss.
Table parse_table(std::string_view bytes);
std::string serialize_table(const Table& table);
bool has_table_magic(std::string_view tail);

}  // namespace headrace::formats
