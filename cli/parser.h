#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace headrace::cli {

/// Sets the command's options from the words after its name. Returns false if they ask for help,
/// which has then been printed. Throws UsageError.
bool parse_options(const Command& command, const std::string& name, std::vector<std::string> words);

}  // namespace headrace::cli
