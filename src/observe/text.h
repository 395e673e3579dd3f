#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace headrace::observe {

/// Something that a report's numbers mean.
struct Finding {
  std::string id;  ///< Stable, for scripts: "reference-implementation".
  std::string title;
  std::string evidence;
  std::string advice;
};

/// `text` in at most `width` bytes, with its middle left out if need be.
std::string shortened(std::string_view text, size_t width);
/// As `split_text`, without copying.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string joined_text(std::span<const std::string> parts, std::string_view separator);
bool contains(std::string_view text, std::string_view part);

/// `part / whole`, or 0 of nothing.
double share(double part, double whole);
/// "12.3%".
std::string percent(double part, double whole);
/// "1.25 s", "3.40 ms" or "12.0 us".
std::string duration_text(double seconds);
/// "1 call", "2 calls".
std::string counted(int64_t count, std::string_view noun);

/// The findings as wrapped paragraphs under a heading.
std::string findings_text(std::span<const Finding> findings);

/// Columns of text for a terminal.
class Table {
 public:
  /// A heading that starts with '>' makes its column right-aligned.
  explicit Table(std::vector<std::string> headings);
  void add(std::vector<std::string> cells);
  /// A blank line, the title and the rows, or nothing if there are no rows.
  std::string text(std::string_view title) const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace headrace::observe
