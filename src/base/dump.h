#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// Where the compiler writes its intermediate forms: HEADRACE_DUMP, or else the --xla_dump_to of
/// XLA_FLAGS. Empty if neither is set. The environment is read at each call.
std::string dump_folder();

/// Writes a file in `dump_folder()`, which is created if need be. Characters of `name` other than
/// letters, digits and ".-_" become "_". A failure gives one warning and no error.
void write_dump(std::string_view name, std::string_view contents);

}  // namespace headrace
