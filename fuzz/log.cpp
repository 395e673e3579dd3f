// oneDNN verbose logs. Any bytes give a report, and the same one however they are cut up.

#include "observe/log/report.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  const auto read = [&](size_t piece) {
    observe::LogReader reader;
    for (size_t at = 0; at < bytes.size(); at += piece) reader.feed(bytes.substr(at, piece));
    return reader.finish();
  };
  const observe::LogSummary whole = read(bytes.size());
  const observe::LogSummary in_pieces = read(1 + bytes.size() % 61);
  HR_ASSERT(observe::log_json(whole) == observe::log_json(in_pieces));
  HR_ASSERT(observe::log_text(whole, 3).find('\x1b') == std::string::npos);
  observe::log_comparison_text(whole, observe::LogSummary(), 3);
}
