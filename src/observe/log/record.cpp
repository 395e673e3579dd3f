#include "observe/log/record.h"

#include <charconv>

#include "observe/text.h"

namespace headrace::observe {
namespace {

using Kind = LogRecord::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Hands out the comma-separated fields of a line.
class Fields {
 public:
  explicit Fields(std::string_view line) : rest_(line) {}
  std::string_view rest() const { return rest_; }
  /// Whether `next` has been asked for a field that no comma ends.
  bool overrun() const { return overrun_; }

  std::string_view peek() const { return rest_.substr(0, rest_.find(',')); }
  std::string_view next() {
    const std::string_view field = peek();
    overrun_ |= field.size() == rest_.size();
    rest_.remove_prefix(overrun_ ? rest_.size() : field.size() + 1);
    return trimmed(field);
  }

 private:
  std::string_view rest_;
  bool overrun_ = false;
};

/// The time that `text` starts with, if the record ends there: a log may have been pasted with
/// spaces for line ends, or lie inside a notebook's JSON or a web page.
std::optional<double> closing_time(std::string_view text) {
  constexpr double kLongest = 1e12;
  text = trimmed(text);
  if (text.empty() || !is_digit(text.front())) return std::nullopt;
  double value = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || value > kLongest) return std::nullopt;
  if (stop != end && !contains(" \t\r\"\\<\x1b", {stop, 1})) return std::nullopt;
  return value;
}

std::optional<Kind> kind_of(std::string_view operation) {
  if (operation == "exec" || operation == "exec:external") return Kind::Execution;
  if (operation == "info") return Kind::Info;
  if (operation.ends_with(":check") || operation.ends_with(":dispatch") ||
      operation.ends_with(":debug") || operation.starts_with("debuginfo") ||
      operation.starts_with("error") || operation.starts_with("warn")) {
    return Kind::Message;
  }
  if (operation.starts_with("create") || operation.starts_with("compile")) {
    const bool found = operation.ends_with("_hit") || operation.ends_with("cache_blob");
    return found ? Kind::CacheHit : Kind::CacheMiss;
  }
  return std::nullopt;
}

/// The graph API's fields differ from version to version; only the time is taken.
std::optional<LogRecord> parse_partition(Fields fields) {
  constexpr int kFewestFields = 8;
  for (int i = 0; !fields.overrun(); ++i) {
    if (const auto time = i >= kFewestFields ? closing_time(fields.rest()) : std::nullopt) {
      return LogRecord{.kind = Kind::Partition, .milliseconds = *time};
    }
    fields.next();
  }
  return std::nullopt;
}

std::optional<LogRecord> parse_primitive(Kind kind, Fields fields, bool legacy) {
  LogRecord record{.kind = kind};
  const std::string_view whole = fields.rest();
  const bool has_engine = !legacy || fields.peek() == "cpu" || fields.peek() == "gpu";
  record.engine = has_engine ? fields.next() : "cpu";
  record.primitive = fields.next();
  record.implementation = fields.next();
  record.propagation = fields.next();
  record.descriptors = fields.next();
  record.auxiliary = fields.next();
  record.problem = fields.next();
  if (!legacy || !closing_time(fields.rest())) {
    record.attributes = record.auxiliary;
    record.auxiliary = record.problem;
    record.problem = fields.next();
  }
  const auto time = closing_time(fields.rest());
  if (fields.overrun() || !time || record.primitive.empty()) return std::nullopt;
  record.milliseconds = *time;
  record.text = whole.substr(0, whole.size() - fields.rest().size());
  return record;
}

}  // namespace

std::optional<LogRecord> parse_log_record(std::string_view line, bool legacy) {
  Fields fields(line);
  std::string_view field = fields.next();
  // The format's version, a timestamp and the component come first, in the versions that have them.
  if (field.size() >= 2 && field[0] == 'v' && is_digit(field[1])) field = fields.next();
  if (!field.empty() && is_digit(field[0])) field = fields.next();
  const bool graph = field == "graph";
  const bool other_component = field == "common" || field == "ukernel";
  if (graph || other_component || field == "primitive") field = fields.next();

  const std::optional<Kind> kind = kind_of(field);
  if (!kind || fields.overrun()) return std::nullopt;
  if (*kind == Kind::Info) return LogRecord{.kind = Kind::Info, .text = trimmed(fields.rest())};
  if (graph && *kind == Kind::Execution) return parse_partition(fields);
  if (*kind == Kind::Message || graph || other_component) return LogRecord{};
  return parse_primitive(*kind, fields, legacy);
}

}  // namespace headrace::observe
