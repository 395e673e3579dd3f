#include "observe/log/reader.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>

#include "base/error.h"
#include "observe/text.h"

namespace headrace::observe {
namespace {

constexpr size_t kLongestRecord = size_t{64} << 10;
constexpr size_t kLongestMarker = 16;
constexpr size_t kEntryBudget = size_t{48} << 20;

/// Where "onednn_verbose," or one of its older spellings stands.
struct Marker {
  size_t begin, end;
  bool legacy;
};

std::optional<Marker> find_marker(std::string_view text, size_t from) {
  constexpr std::string_view kSuffix = "_verbose,";
  while (const void* found =
             memmem(text.data() + from, text.size() - from, kSuffix.data(), kSuffix.size())) {
    const size_t at = static_cast<const char*>(found) - text.data();
    const std::string_view before = text.substr(from, at - from);
    from = at + kSuffix.size();
    for (std::string_view name : {"onednn", "dnnl", "mkldnn"}) {
      if (before.ends_with(name)) return Marker{at - name.size(), from, name.front() == 'm'};
    }
  }
  return std::nullopt;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

}  // namespace

void LogReader::feed(std::string_view bytes) {
  decode(bytes, false);
  scan(false);
}

LogSummary LogReader::finish() {
  decode({}, true);
  scan(true);
  return std::move(summary_);
}

void LogReader::decode(std::string_view bytes, bool last) {
  if (encoding_ == Encoding::Bytes) {
    text_ += bytes;
    return;
  }
  undecoded_ += bytes;
  if (encoding_ == Encoding::Unknown) {
    if (undecoded_.size() < 4 && !last) return;
    // Without a byte-order mark, UTF-16 shows in the zero halves of its first characters.
    const auto zero = [&](size_t i) { return i < undecoded_.size() && undecoded_[i] == '\0'; };
    if (undecoded_.starts_with("\xFF\xFE") || (!zero(0) && zero(1) && zero(3))) {
      encoding_ = Encoding::Utf16Little;
    } else if (undecoded_.starts_with("\xFE\xFF") || (zero(0) && !zero(1) && zero(2))) {
      encoding_ = Encoding::Utf16Big;
    } else {
      encoding_ = Encoding::Bytes;
      text_ = std::move(undecoded_);
      return;
    }
  }
  // oneDNN writes only ASCII, so no other character need survive.
  const size_t low = encoding_ == Encoding::Utf16Little ? 0 : 1;
  const size_t whole = undecoded_.size() / 2 * 2;
  for (size_t i = 0; i < whole; i += 2) {
    const char byte = undecoded_[i + low];
    const bool ascii = undecoded_[i + 1 - low] == '\0' && static_cast<unsigned char>(byte) < 0x80;
    text_ += ascii ? byte : '?';
  }
  undecoded_.erase(0, whole);
}

// A record runs from its marker to the next, rather than to the end of a line, which may be lost.
void LogReader::scan(bool last) {
  const std::string_view text = text_;
  size_t done = text.size() - std::min(text.size(), kLongestMarker);
  for (std::optional<Marker> marker = find_marker(text, 0); marker;) {
    const std::optional<Marker> next = find_marker(text, marker->end);
    const size_t length = (next ? next->begin : text.size()) - marker->end;
    if (!next && !last && length < kLongestRecord + kLongestMarker) {
      done = marker->begin;
      break;
    }
    read_record(text.substr(marker->end, std::min(length, kLongestRecord)), marker->legacy);
    marker = next;
  }
  text_.erase(0, done);
}

void LogReader::read_record(std::string_view text, bool legacy) {
  const std::string_view line = take_line(text);
  if (const auto record = parse_log_record(line, legacy)) return count(*record);

  // A document or a mail program may have wrapped it.
  constexpr int kMostContinuations = 4;
  std::string unwrapped(line);
  for (int i = 0; i < kMostContinuations && !text.empty(); ++i) {
    unwrapped.erase(unwrapped.find_last_not_of(" \t\r\\") + 1);
    if (!unwrapped.ends_with(',')) unwrapped += ' ';
    unwrapped += trimmed(take_line(text));
    if (const auto record = parse_log_record(unwrapped, legacy)) return count(*record);
  }
  if (++summary_.unreadable <= 3) {
    summary_.unreadable_examples.push_back(shortened(trimmed(line), 120));
  }
}

void LogReader::count(const LogRecord& record) {
  const Tally once{1, record.milliseconds};
  switch (record.kind) {
    case LogRecord::Kind::Execution: {
      LogEntry& entry = entry_for(record);
      entry.last = summary_.executions.calls;
      if (entry.executions.calls == 0) entry.first = entry.last;
      entry.executions += once;
      summary_.executions += once;
      break;
    }
    case LogRecord::Kind::CacheMiss:
      entry_for(record).cache_misses += once;
      summary_.cache_misses += once;
      break;
    case LogRecord::Kind::CacheHit:
      entry_for(record).cache_hits += once;
      summary_.cache_hits += once;
      break;
    case LogRecord::Kind::Partition: summary_.partitions += once; break;
    case LogRecord::Kind::Info: read_header(record.text); break;
    case LogRecord::Kind::Message: ++summary_.messages; break;
  }
}

void LogReader::read_header(std::string_view text) {
  ++summary_.header_lines;
  const auto skip = [&](std::string_view prefix) {
    const bool found = text.starts_with(prefix);
    if (found) text.remove_prefix(prefix.size());
    return found;
  };
  text = text.substr(0, 200);
  if (skip("cpu,isa:") || skip("Detected ISA is ")) {
    summary_.isa = text;
  } else if (skip("cpu,runtime:")) {
    summary_.runtime = text.substr(0, text.find_first_of(", "));
    text.remove_prefix(summary_.runtime.size());
    if (skip(",nthr:")) std::from_chars(text.data(), text.data() + text.size(), summary_.threads);
  } else if (contains(text.substr(0, text.find(',')), " v")) {
    // MKL-DNN has the ISA on the same line: "Intel(R) MKL-DNN v0.95.0 (Git Hash ...),Intel(R) ...".
    summary_.version = text.substr(0, std::min(text.find(" ("), text.find(',')));
    if (const size_t isa = text.find("),"); isa != std::string_view::npos) {
      summary_.isa = text.substr(isa + 2);
    }
  }
}

LogEntry& LogReader::entry_for(const LogRecord& record) {
  if (const auto found = places_.find(record.text); found != places_.end()) {
    return summary_.entries[found->second];
  }
  // Past the budget, new problems share an entry per implementation, and later just one.
  LogRecord kept = record;
  std::string key(record.text);
  if (entry_bytes_ > kEntryBudget) {
    constexpr std::string_view kOther = "(other)";
    summary_.merged = true;
    kept = {
        .primitive = record.primitive, .implementation = record.implementation, .problem = kOther};
    key = fmt::format("{},{}", kept.primitive, kept.implementation);
    if (entry_bytes_ > kEntryBudget + (size_t{1} << 20) && !places_.contains(key)) {
      key = kept.primitive = kept.implementation = kOther;
    }
  }
  const size_t bytes = sizeof(LogEntry) + 2 * key.size();
  const auto [place, added] = places_.try_emplace(std::move(key), summary_.entries.size());
  if (added) {
    entry_bytes_ += bytes;
    summary_.entries.push_back({std::string(kept.primitive), std::string(kept.implementation),
                                std::string(kept.propagation), std::string(kept.descriptors),
                                std::string(kept.attributes), std::string(kept.problem)});
  }
  return summary_.entries[place->second];
}

LogSummary read_log(const std::string& path) {
  const bool piped = path == "-";
  const std::string name = piped ? "standard input" : path;
  const auto close = [](FILE* file) { (void)std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> owned(piped ? nullptr
                                                           : std::fopen(path.c_str(), "rbe"));
  FILE* const file = piped ? stdin : owned.get();
  if (file == nullptr) {
    const int error = errno;
    fail(error == ENOENT ? ErrorCode::NotFound : ErrorCode::PermissionDenied, "cannot open {}: {}",
         name, std::strerror(error));
  }
  LogReader reader;
  std::string buffer(size_t{256} << 10, '\0');
  while (std::feof(file) == 0) {
    const size_t length = std::fread(buffer.data(), 1, buffer.size(), file);
    if (std::ferror(file) != 0) fail("cannot read {}: {}", name, std::strerror(errno));
    reader.feed({buffer.data(), length});
  }
  LogSummary summary = reader.finish();
  require(summary.readable() > 0,
          "{} has no oneDNN verbose lines{}. To make a log, run:\n"
          "  ONEDNN_VERBOSE=2 COMMAND > run.log\n"
          "TensorFlow also needs TF_ENABLE_ONEDNN_OPTS=1; older builds read DNNL_VERBOSE or "
          "MKLDNN_VERBOSE",
          name, summary.unreadable > 0 ? " that are whole" : "");
  return summary;
}

}  // namespace headrace::observe
