#include "observe/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace headrace::observe {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

size_t display_width(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), continues_character);
}

std::string wrapped(std::string_view paragraph) {
  constexpr size_t kWidth = 100;
  constexpr std::string_view kIndent = "    ";
  const std::string clean = printable(paragraph);
  std::string text;
  std::string line;
  for (std::string_view word : split(clean, ' ')) {
    if (!line.empty() && line.size() + word.size() >= kWidth) {
      text += line + '\n';
      line.clear();
    }
    line += line.empty() ? kIndent : " ";
    line += word;
  }
  return text + line + '\n';
}

}  // namespace

std::string shortened(std::string_view text, size_t width) {
  if (text.size() <= width || width < 8) return std::string(text);
  size_t head = (width - 3) / 2;
  size_t tail = text.size() - (width - 3 - head);
  while (head > 0 && continues_character(text[head])) --head;
  while (tail < text.size() && continues_character(text[tail])) ++tail;
  return fmt::format("{}...{}", text.substr(0, head), text.substr(tail));
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string joined_text(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::string percent(double part, double whole) {
  return fmt::format("{:.1f}%", 100 * share(part, whole));
}

std::string duration_text(double seconds) {
  if (std::abs(seconds) >= 1 || seconds == 0) return fmt::format("{:.2f} s", seconds);
  if (std::abs(seconds) >= 1e-3) return fmt::format("{:.2f} ms", seconds * 1e3);
  return fmt::format("{:.1f} us", seconds * 1e6);
}

std::string counted(int64_t count, std::string_view noun) {
  const std::string_view ending = noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : ending);
}

std::string findings_text(std::span<const Finding> findings) {
  if (findings.empty()) return "\nFindings: none\n";
  std::string text = "\nFindings\n";
  for (const Finding& finding : findings) {
    text += fmt::format("  * {}\n{}", printable(finding.title), wrapped(finding.evidence));
    if (!finding.advice.empty()) text += wrapped(finding.advice);
  }
  return text;
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  HR_ASSERT(cells.size() == right_aligned_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::text(std::string_view title) const {
  if (rows_.size() == 1) return "";
  std::vector<size_t> widths(right_aligned_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text = fmt::format("\n{}\n", title);
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += "  " + (right_aligned_[i] ? padding + row[i] : row[i] + padding);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + '\n';
  }
  return text;
}

}  // namespace headrace::observe
