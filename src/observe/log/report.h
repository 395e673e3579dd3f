#pragma once

#include <string>

#include "observe/log/reader.h"

namespace headrace::observe {

/// `top` limits the rows of each table. JSON has them all.
std::string log_text(const LogSummary& log, size_t top);
std::string log_json(const LogSummary& log);
std::string log_comparison_text(const LogSummary& a, const LogSummary& b, size_t top);
std::string log_comparison_json(const LogSummary& a, const LogSummary& b);

}  // namespace headrace::observe
