#include "formats/tensors/csv_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"

namespace headrace::formats {
namespace {

// In order of preference, since a file that uses another may have commas inside its numbers.
constexpr std::string_view kSeparators = "\t;,|";
constexpr std::string_view kBeforeQuotes = "\t;,| \n\"";
constexpr int kLinesToSample = 50;

std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size() + 1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r') {
      result += text[i];
    } else if (!text.substr(i + 1).starts_with('\n') && !text.substr(i + 1).starts_with("\r\n")) {
      result += '\n';
    }
  }
  // DOS programs end a file with Ctrl-Z.
  if (result.ends_with('\x1a')) result.pop_back();
  return result + '\n';
}

// A spreadsheet's errors, such as #N/A, are values.
bool is_comment(std::string_view line) {
  return line.starts_with("# ") || line.starts_with("#\n") || line.starts_with("#\t");
}

int lines_with(std::string_view text, char separator, bool comments) {
  int found = 0;
  int lines = 0;
  bool quoted = false;
  bool seen = false;
  for (size_t i = 0; i < text.size() && lines < kLinesToSample; ++i) {
    if (comments && (i == 0 || text[i - 1] == '\n') && is_comment(text.substr(i)))
      i = text.find('\n', i);
    // A quote in the middle of a cell, as in 5" disk, is an ordinary character.
    if (text[i] == '"') {
      quoted = !quoted && (i == 0 || kBeforeQuotes.find(text[i - 1]) != std::string_view::npos);
    }
    if (quoted) continue;
    seen = seen || text[i] == separator;
    if (text[i] != '\n') continue;
    found += seen ? 1 : 0;
    lines += i > 0 && text[i - 1] != '\n' ? 1 : 0;
    seen = false;
  }
  return found + (seen ? 1 : 0);
}

char guess_separator(std::string_view text, bool numeric) {
  char best = numeric ? ' ' : ',';
  int most = 0;
  for (const char separator : kSeparators) {
    const int lines = lines_with(text, separator, numeric);
    if (lines > most) {
      most = lines;
      best = separator;
    }
  }
  return best;
}

class RowReader {
 public:
  /// `text` ends with a line end.
  RowReader(std::string_view text, char separator, bool skips_spaces)
      : rest_(text), separator_(separator), skips_spaces_(skips_spaces || separator == ' ') {}

  std::vector<CsvRow> rows(bool has_comments) {
    std::vector<CsvRow> rows;
    while (!rest_.empty()) {
      if (has_comments && is_comment(rest_)) {
        rest_.remove_prefix(rest_.find('\n') + 1);
        ++line_;
      } else if (CsvRow next = row(); !next.cells.empty()) {
        rows.push_back(std::move(next));
      }
    }
    return rows;
  }

  /// Whether the rows had separators, and a space after each.
  bool is_spaced() const { return separators_ > 0 && spaced_separators_ == separators_; }

 private:
  bool at(std::string_view start) const { return rest_.starts_with(start); }

  /// A blank row has no cells.
  CsvRow row() {
    CsvRow row{.line = line_};
    bool blank = true;
    for (bool more = true; more;) {
      const std::string_view unindented = rest_.substr(rest_.find_first_not_of(' '));
      if (skips_spaces_ || unindented.starts_with('"')) rest_ = unindented;
      const bool quoted = at("\"");
      row.cells.push_back(quoted ? quoted_cell() : plain_cell());
      more = rest_[0] != '\n';
      rest_.remove_prefix(1);
      separators_ += more ? 1 : 0;
      spaced_separators_ += more && at(" ") ? 1 : 0;
      // A pair of quotes alone on its line is how programs write an empty string.
      blank =
          blank && trimmed(row.cells.back()).empty() && !(quoted && !more && row.cells.size() == 1);
    }
    ++line_;
    if (blank) row.cells.clear();
    return row;
  }

  bool at_cell_end() const { return rest_[0] == separator_ || rest_[0] == '\n'; }

  std::string plain_cell() {
    std::string cell;
    for (; !at_cell_end(); rest_.remove_prefix(1)) cell += rest_[0];
    return cell;
  }

  std::string quoted_cell() {
    std::string cell;
    for (bool more = true; more;) {
      const size_t close = rest_.find('"', 1);
      require(close != std::string_view::npos, "line {}: a quote is never closed", line_);
      cell += rest_.substr(1, close - 1);
      rest_.remove_prefix(close + 1);
      more = at("\"");
      if (more) cell += '"';
    }
    line_ += std::count(cell.begin(), cell.end(), '\n');
    require(trimmed(plain_cell()).empty(), "line {}: text follows a closing quote", line_);
    return cell;
  }

  std::string_view rest_;
  char separator_;
  bool skips_spaces_;
  int64_t line_ = 1;
  int64_t separators_ = 0;
  int64_t spaced_separators_ = 0;
};

// The number of cells up to the last that is not empty.
size_t used_width(const CsvRow& row) {
  size_t width = row.cells.size();
  while (width > 1 && trimmed(row.cells[width - 1]).empty()) --width;
  return width;
}

// A title is a lone cell of text, in a row above a header and a table of several columns.
void drop_titles(std::vector<CsvRow>& rows) {
  const auto first = std::find_if(rows.begin(), rows.end(), [](const CsvRow& row) {
    return used_width(row) > 1 || is_number_text(trimmed(row.cells[0]));
  });
  if (first == rows.end() || used_width(*first) == 1) return;
  const auto is_number = [](const std::string& cell) { return is_number_text(trimmed(cell)); };
  const bool has_numbers =
      std::any_of(rows.back().cells.begin(), rows.back().cells.end(), is_number);
  if (has_numbers) rows.erase(rows.begin(), first);
}

}  // namespace

CsvTable parse_csv_table(std::string_view bytes, bool numeric) {
  const std::string text = with_unix_line_ends(decoded_text(bytes));
  require(text.find('\0') == std::string::npos, "it is not a text file");
  // Excel reads the separator from a first line such as "sep=;".
  const bool declared = text.starts_with("sep=") && text.find('\n') == 5 && text[4] != '"';
  CsvTable table{.separator = declared ? text[4] : guess_separator(text, numeric)};
  const std::string_view body = std::string_view(text).substr(declared ? 5 : 0);
  RowReader reader(body, table.separator, false);
  table.rows = reader.rows(numeric);
  // A space after every separator is a part of it, and not of the cells.
  if (!numeric && reader.is_spaced())
    table.rows = RowReader(body, table.separator, true).rows(false);
  size_t width = 1;
  for (const CsvRow& row : table.rows) width = std::max(width, used_width(row));
  require(!table.rows.empty(), "it has no rows");
  drop_titles(table.rows);
  const CsvRow& first = table.rows[0];
  for (CsvRow& row : table.rows) {
    row.cells.resize(std::min(row.cells.size(), width));
    require(row.cells.size() == first.cells.size(), "line {} has {} values, but line {} has {}",
            row.line, row.cells.size(), first.line, first.cells.size());
  }
  return table;
}

}  // namespace headrace::formats
