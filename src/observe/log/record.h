#pragma once

#include <optional>
#include <string_view>

namespace headrace::observe {

/// The implementation that headrace's own log gives to the packing of a weight.
inline constexpr std::string_view kPacking = "headrace:pack";

/// One line of a oneDNN verbose log. The views point into the text that was parsed.
struct LogRecord {
  enum class Kind {
    Execution,
    CacheMiss,  ///< Also a creation in a version that has no cache.
    CacheHit,
    Partition,  ///< An execution in the graph API, whose primitives have lines of their own.
    Info,       ///< Part of the header.
    Message,    ///< An error, a failed check, or why an implementation was passed over.
  };
  Kind kind = Kind::Message;
  std::string_view engine, primitive, implementation, propagation;
  std::string_view descriptors, attributes, auxiliary, problem;
  /// The fields above as one span, which is equal for equal primitives. Of Info, all its text.
  std::string_view text;
  double milliseconds = 0;
};

/// Parses what follows "onednn_verbose,". Other output may follow the record, after white space.
/// `legacy` admits the shorter lines of "mkldnn_verbose,". Empty if the record is not whole.
std::optional<LogRecord> parse_log_record(std::string_view line, bool legacy);

}  // namespace headrace::observe
