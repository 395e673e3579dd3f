#pragma once

#include <string>
#include <vector>

#include "observe/log/reader.h"
#include "observe/text.h"

namespace headrace::observe {

enum class LogLevel { Primitive, Implementation, Shape };

/// The executions that agree in every name down to some level. Names below it are empty.
struct LogGroup {
  std::string primitive, implementation, problem;
  Tally executions;
};

/// Slowest first.
std::vector<LogGroup> group_log(const LogSummary& log, LogLevel level);
Tally reorders_in(const LogSummary& log);
std::vector<Finding> log_findings(const LogSummary& log);

struct LogDifference {
  std::string primitive, problem;
  Tally a, b;
  std::string change;  ///< Of the implementation or the layouts, where both logs have the problem.
  double milliseconds() const { return b.milliseconds - a.milliseconds; }
};

/// What differs between two logs, largest first.
struct LogComparison {
  std::vector<LogDifference> primitives, shapes;
  std::vector<Finding> findings;
};

LogComparison compare_logs(const LogSummary& a, const LogSummary& b);

}  // namespace headrace::observe
