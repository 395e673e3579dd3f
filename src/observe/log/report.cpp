#include "observe/log/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "observe/json.h"
#include "observe/log/analysis.h"

namespace headrace::observe {
namespace {

std::string milliseconds_text(double milliseconds) { return fmt::format("{:.4f}", milliseconds); }

std::string title_of(std::string_view title, size_t rows, size_t top) {
  return rows > top ? fmt::format("{} (first {} of {})", title, top, rows) : std::string(title);
}

double total_milliseconds(const LogSummary& log) {
  return log.executions.milliseconds + log.cache_misses.milliseconds + log.cache_hits.milliseconds;
}

std::string overview(const LogSummary& log) {
  std::string text;
  const auto line = [&](std::string_view label, std::string_view value) {
    text += fmt::format("  {:<14}{}\n", label, value.empty() ? "not in the log" : printable(value));
  };
  const auto cost = [](const Tally& tally) {
    return fmt::format("{}, {:.4f} ms", tally.calls, tally.milliseconds);
  };
  line("library", log.version);
  line("ISA", log.isa);
  line("runtime", log.runtime + (log.threads > 0 ? ", " + counted(log.threads, "thread") : ""));
  line("executions", cost(log.executions));
  const Tally reorders = reorders_in(log);
  line("reorders", fmt::format("{} ({} of execution)", cost(reorders),
                               percent(reorders.milliseconds, log.executions.milliseconds)));
  if (log.cache_misses.calls + log.cache_hits.calls > 0) {
    line("cache misses",
         fmt::format("{} ({} of creation and execution)", cost(log.cache_misses),
                     percent(log.cache_misses.milliseconds, total_milliseconds(log))));
    line("cache hits", cost(log.cache_hits));
  }
  if (log.partitions.calls > 0) line("graph API", cost(log.partitions));
  if (log.messages > 0) line("diagnostics", counted(log.messages, "line"));
  if (log.unreadable > 0) line("unreadable", counted(log.unreadable, "line") + ", such as:");
  for (const std::string& example : log.unreadable_examples) {
    text += fmt::format("    {}\n", printable(example));
  }
  if (log.merged) line("note", "too many different shapes: the later ones are listed as (other)");
  return text;
}

std::string group_table(const LogSummary& log, LogLevel level, std::string_view title, size_t top) {
  const auto columns = [&](std::vector<std::string> cells) {
    cells.resize(5 + static_cast<size_t>(level));
    return cells;
  };
  Table table(
      columns({">ms", ">share", ">calls", ">ms/call", "primitive", "implementation", "shape"}));
  const std::vector<LogGroup> groups = group_log(log, level);
  for (size_t i = 0; i < std::min(top, groups.size()); ++i) {
    const auto& [calls, milliseconds] = groups[i].executions;
    table.add(columns({milliseconds_text(milliseconds),
                       percent(milliseconds, log.executions.milliseconds), std::to_string(calls),
                       milliseconds_text(milliseconds / static_cast<double>(calls)),
                       shortened(groups[i].primitive, 30), shortened(groups[i].implementation, 40),
                       shortened(groups[i].problem, 80)}));
  }
  return table.text(title_of(title, groups.size(), top));
}

std::string difference_table(const std::vector<LogDifference>& rows, std::string_view title,
                             size_t top) {
  Table table({">B - A ms", ">A ms", ">B ms", ">A calls", ">B calls", "primitive", "change"});
  for (size_t i = 0; i < std::min(top, rows.size()); ++i) {
    const LogDifference& row = rows[i];
    const std::string_view alone = row.a.calls == 0 ? "only in B" : "only in A";
    table.add({fmt::format("{:+.4f}", row.milliseconds()), milliseconds_text(row.a.milliseconds),
               milliseconds_text(row.b.milliseconds), std::to_string(row.a.calls),
               std::to_string(row.b.calls),
               shortened(trimmed(row.primitive + ' ' + row.problem), 90),
               row.a.calls == 0 || row.b.calls == 0 ? std::string(alone) : row.change});
  }
  return table.text(title_of(title, rows.size(), top));
}

Json tally_json(const Tally& tally) { return {{"calls", tally.calls}, {"ms", tally.milliseconds}}; }

Json groups_json(const LogSummary& log, LogLevel level) {
  Json list = Json::array();
  for (const LogGroup& group : group_log(log, level)) {
    Json row = {{"primitive", group.primitive}};
    if (level >= LogLevel::Implementation) row["implementation"] = group.implementation;
    if (level >= LogLevel::Shape) row["shape"] = group.problem;
    row.update(tally_json(group.executions));
    list.push_back(std::move(row));
  }
  return list;
}

Json summary_json(const LogSummary& log) {
  const auto known = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Tally reorders = reorders_in(log);
  return {{"library", known(log.version)},
          {"isa", known(log.isa)},
          {"runtime", known(log.runtime)},
          {"threads", log.threads > 0 ? Json(log.threads) : Json()},
          {"executions", tally_json(log.executions)},
          {"reorders", tally_json(reorders)},
          {"cache_misses", tally_json(log.cache_misses)},
          {"cache_hits", tally_json(log.cache_hits)},
          {"graph_partitions", tally_json(log.partitions)},
          {"reorder_share", share(reorders.milliseconds, log.executions.milliseconds)},
          {"cache_miss_share", share(log.cache_misses.milliseconds, total_milliseconds(log))},
          {"diagnostic_lines", log.messages},
          {"unreadable_lines", log.unreadable},
          {"unreadable_examples", log.unreadable_examples},
          {"shapes_merged", log.merged},
          {"primitives", groups_json(log, LogLevel::Primitive)},
          {"implementations", groups_json(log, LogLevel::Implementation)},
          {"shapes", groups_json(log, LogLevel::Shape)},
          {"findings", findings_json(log_findings(log))}};
}

Json differences_json(const std::vector<LogDifference>& rows) {
  Json list = Json::array();
  for (const LogDifference& row : rows) {
    list.push_back({{"primitive", row.primitive},
                    {"shape", row.problem},
                    {"a", tally_json(row.a)},
                    {"b", tally_json(row.b)},
                    {"difference_ms", row.milliseconds()},
                    {"change", row.change}});
  }
  return list;
}

}  // namespace

std::string log_text(const LogSummary& log, size_t top) {
  return "Log\n" + overview(log) + group_table(log, LogLevel::Primitive, "By primitive", top) +
         group_table(log, LogLevel::Implementation, "By implementation", top) +
         group_table(log, LogLevel::Shape, "By shape", top) + findings_text(log_findings(log));
}

std::string log_json(const LogSummary& log) { return json_text(summary_json(log)) + '\n'; }

std::string log_comparison_text(const LogSummary& a, const LogSummary& b, size_t top) {
  const LogComparison comparison = compare_logs(a, b);
  return "Log A\n" + overview(a) + "\nLog B\n" + overview(b) +
         difference_table(comparison.primitives, "Differences by primitive", top) +
         difference_table(comparison.shapes, "Differences by shape", top) +
         findings_text(comparison.findings);
}

std::string log_comparison_json(const LogSummary& a, const LogSummary& b) {
  const LogComparison comparison = compare_logs(a, b);
  return json_text({{"a", summary_json(a)},
                    {"b", summary_json(b)},
                    {"primitives", differences_json(comparison.primitives)},
                    {"shapes", differences_json(comparison.shapes)},
                    {"findings", findings_json(comparison.findings)}}) +
         '\n';
}

}  // namespace headrace::observe
