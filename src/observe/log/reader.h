#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "observe/log/record.h"

namespace headrace::observe {

struct Tally {
  int64_t calls = 0;
  double milliseconds = 0;

  Tally& operator+=(const Tally& other) {
    calls += other.calls;
    milliseconds += other.milliseconds;
    return *this;
  }
};

/// All the lines of a log about one primitive on one problem.
struct LogEntry {
  std::string primitive, implementation, propagation, descriptors, attributes, problem;
  Tally executions, cache_misses, cache_hits;
  /// The places of its first and last execution among all those of the log.
  int64_t first = 0, last = 0;
};

struct LogSummary {
  std::string version, isa, runtime;  ///< Empty where the log does not say.
  int threads = 0;                    ///< 0 where the log does not say.
  std::vector<LogEntry> entries;
  Tally executions, cache_misses, cache_hits, partitions;
  int64_t header_lines = 0, messages = 0, unreadable = 0;
  std::vector<std::string> unreadable_examples;
  /// Whether there were so many different problems that the later ones share an entry.
  bool merged = false;

  int64_t readable() const {
    return executions.calls + cache_misses.calls + cache_hits.calls + partitions.calls +
           header_lines + messages;
  }
};

/// Sums up a oneDNN verbose log of any size in bounded memory. Any bytes are acceptable, and the
/// result does not depend on how they are cut into pieces.
class LogReader {
 public:
  void feed(std::string_view bytes);
  /// Reads what is left. The reader may not be used again.
  LogSummary finish();

 private:
  enum class Encoding { Unknown, Bytes, Utf16Little, Utf16Big };
  struct TextHash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
  };

  void decode(std::string_view bytes, bool last);
  void scan(bool last);
  void read_record(std::string_view text, bool legacy);
  void count(const LogRecord& record);
  void read_header(std::string_view text);
  LogEntry& entry_for(const LogRecord& record);

  Encoding encoding_ = Encoding::Unknown;
  std::string undecoded_;
  std::string text_;  ///< Decoded, but not yet known to hold a whole record.
  std::unordered_map<std::string, size_t, TextHash, std::equal_to<>> places_;
  size_t entry_bytes_ = 0;
  LogSummary summary_;
};

/// Reads a file, or standard input for "-". Throws if it cannot, or if no line is oneDNN's.
LogSummary read_log(const std::string& path);

}  // namespace headrace::observe
