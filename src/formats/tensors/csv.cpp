#include "formats/tensors/csv.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/csv_table.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/input_spec.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

using Columns = std::vector<size_t>;

bool is_text(const TensorSpec& input) { return input.dtype == DType::String; }

// A cell as `store_number` takes it: without padding, with an ASCII minus and a decimal point.
std::string plain_number(std::string cell) {
  for (const auto& [odd, plain] : {std::pair{"\u00A0", " "}, {"\u2212", "-"}, {",", "."}}) {
    for (size_t at = cell.find(odd); at != std::string::npos; at = cell.find(odd, at)) {
      cell.replace(at, std::string_view(odd).size(), plain);
    }
  }
  return std::string(trimmed(cell));
}

// A number, or what stands where one is missing or has gone wrong. Taking such a cell for a header
// would lose its row without a word.
bool is_data_cell(const std::string& cell) {
  const std::string text = lower_case(plain_number(cell));
  for (const char* marker : {"na", "n/a", "#n/a", "null", "none", "-", "?", "#name?"}) {
    if (text == marker) return true;
  }
  return is_number_text(text) || (text.starts_with('#') && text.ends_with('!'));
}

// Whether a cell such as 1,234 or 1.234 could be a thousand and something.
bool may_be_thousands(std::string_view cell, char mark) {
  cell = trimmed(cell);
  if (cell.starts_with('-')) cell.remove_prefix(1);
  const size_t at = cell.find(mark);
  return at >= 1 && at <= 3 && cell.size() == at + 4 && cell[0] != '0' &&
         parse_unsigned(cell.substr(at + 1));
}

// A shape that the input allows for a table, or else the table's own.
Shape shape_for(int64_t rows, int64_t columns, const std::optional<Shape>& wanted) {
  if (!wanted) return {rows, columns};
  if (wanted->empty() && rows * columns == 1) return {};
  if (wanted->size() == 1 && (rows == 1 || columns == 1)) return {rows * columns};
  if (wanted->size() <= 2) return {rows, columns};
  Shape shape = *wanted;
  const auto unknown = std::find(shape.begin() + 1, shape.end(), -1);
  shape[0] = 1;
  if (unknown != shape.end()) *unknown = 1;
  if (std::count(shape.begin(), shape.end(), -1) > 0) return {rows, columns};
  const int64_t known = element_count(shape);
  if (unknown != shape.end() && known > 0 && columns % known == 0) *unknown = columns / known;
  if (element_count(shape) == columns) {
    shape[0] = rows;
    return shape;
  }
  // The table is one element of the batch, such as a picture or a series.
  if (unknown == shape.begin() + 1) *unknown = rows;
  return shape[1] == rows && element_count(shape) == rows * columns ? shape : Shape{rows, columns};
}

class CsvReader {
 public:
  CsvReader(CsvTable table, std::span<const TensorSpec> inputs, const CsvOptions& options)
      : table_(std::move(table)), inputs_(inputs) {
    if (options.header ? *options.header : !options.column.empty() || has_header()) {
      for (const std::string& cell : table_.rows[0].cells) header_.emplace_back(trimmed(cell));
      table_.rows.erase(table_.rows.begin());
      require(!table_.rows.empty(), "it has a header but no rows");
    }
  }

  Tensor column(const std::string& name, const TensorSpec& input) const {
    const Columns columns = columns_named({.name = name});
    require(!columns.empty(), "it has no column {}{}; its columns are {}", in_quotes(name),
            suggestion(name, header_), quoted_list(header_));
    return tensor(columns, input);
  }

  NamedTensors all() const {
    NamedTensors tensors;
    for (const TensorSpec& input : inputs_) {
      const Columns columns = columns_named(input);
      // In a table of x, y and z, column x is only a part of an input x that has three columns.
      if (columns.empty() || (inputs_.size() == 1 && wants_more_than(columns.size(), input)))
        continue;
      tensors[input.name] = tensor(columns, input);
    }
    refuse_misspelt(header_, inputs_, tensors);
    if (!tensors.empty()) return tensors;
    // pandas writes its index as a first column without a name.
    const size_t first = header_.size() > 1 && header_[0].empty() ? 1 : 0;
    Columns columns(table_.rows[0].cells.size() - first);
    std::iota(columns.begin(), columns.end(), first);
    const TensorSpec& input = sole_input(inputs_);
    return {{input.name, tensor(columns, input)}};
  }

 private:
  static bool wants_more_than(size_t columns, const TensorSpec& input) {
    return input.shape && input.shape->size() >= 2 &&
           std::any_of(input.shape->begin() + 1, input.shape->end(), [&](int64_t extent) {
             return extent < 0 || extent > static_cast<int64_t>(columns);
           });
  }

  static bool names(std::string_view cell, const TensorSpec& input) {
    const TensorSpec lower{.name = lower_case(input.name)};
    return find_input({&lower, 1}, lower_case(trimmed(cell))) != nullptr;
  }

  Columns columns_named(const TensorSpec& input) const {
    Columns exact;
    Columns alike;
    for (size_t column = 0; column < header_.size(); ++column) {
      if (header_[column] == input.name) exact.push_back(column);
      if (names(header_[column], input)) alike.push_back(column);
    }
    Columns& found = exact.empty() ? alike : exact;
    require(found.size() <= 1, "it has {} columns named {}", found.size(), in_quotes(input.name));
    return found;
  }

  // pandas names columns 0, 1, 2 and so on unless it is told otherwise.
  bool counts_up_from(size_t first) const {
    const std::vector<std::string>& cells = table_.rows[0].cells;
    for (size_t column = first; column < cells.size(); ++column) {
      if (cells[column] != std::to_string(column - first)) return false;
    }
    return cells.size() > first && table_.rows.size() > 1;
  }

  bool has_header() const {
    const CsvRow& first = table_.rows[0];
    for (const TensorSpec& input : inputs_) {
      const auto is_name = [&](const std::string& cell) { return names(cell, input); };
      if (std::any_of(first.cells.begin(), first.cells.end(), is_name)) return true;
    }
    if (std::all_of(inputs_.begin(), inputs_.end(), is_text)) return false;
    if (first.cells[0].empty() && counts_up_from(1)) return true;
    const auto has_point = [](const std::string& cell) { return cell.find('.') != cell.npos; };
    const std::vector<std::string>& last = table_.rows.back().cells;
    require(!counts_up_from(0) || last.size() == 1 ||
                (last.size() < 4 && std::none_of(last.begin(), last.end(), has_point)),
            "line {} counts 0, 1 and so on, and may be a header or a row; say which with "
            "--csv-header yes or --csv-header no",
            first.line);
    // With one column, no other cell can show that "1.5x" is a mistyped number.
    if (last.size() == 1 && trimmed(first.cells[0]).find_first_of("0123456789+-.") == 0)
      return false;
    return std::none_of(first.cells.begin(), first.cells.end(), is_data_cell);
  }

  // Refuses a comma or a point that may separate thousands, unless other cells settle the matter.
  void check_decimal_marks(const Columns& columns) const {
    struct Mark {
      char character;
      bool is_decimal = false;
      const std::string* doubtful = nullptr;
      int64_t line = 0;
    };
    Mark comma{','};
    Mark point{'.'};
    for (const CsvRow& row : table_.rows) {
      for (const size_t column : columns) {
        const std::string& cell = row.cells[column];
        for (Mark* mark : {&comma, &point}) {
          if (cell.find(mark->character) == std::string::npos) continue;
          if (!may_be_thousands(cell, mark->character)) {
            mark->is_decimal = true;
          } else if (mark->doubtful == nullptr) {
            mark->doubtful = &cell;
            mark->line = row.line;
          }
        }
      }
    }
    const bool comma_is_clear = comma.is_decimal && !point.is_decimal;
    const Mark& unclear = comma.doubtful != nullptr && !comma_is_clear ? comma : point;
    if (unclear.doubtful == nullptr || (&unclear == &point && !comma.is_decimal)) return;
    fail("line {}: in {}, \"{}\" may mark decimals or thousands; write numbers as 1234.5",
         unclear.line, in_quotes(*unclear.doubtful), unclear.character);
  }

  Tensor tensor(const Columns& columns, const TensorSpec& input) const {
    Tensor result =
        Tensor::empty(input.dtype.value_or(DType::F32),
                      shape_for(std::ssize(table_.rows), std::ssize(columns), input.shape));
    if (!is_text(input)) check_decimal_marks(columns);
    int64_t index = 0;
    for (const CsvRow& row : table_.rows) {
      for (const size_t column : columns) {
        try {
          store(result, index++, row.cells[column]);
        } catch (const Error& error) {
          fail("line {}, column {}: {}", row.line, column + 1, error.what());
        }
      }
    }
    return result;
  }

  static void store(const Tensor& tensor, int64_t index, const std::string& cell) {
    if (tensor.dtype() == DType::String) {
      if (!is_utf8(cell)) fail("{} is not UTF-8; save the file in that encoding", in_quotes(cell));
      tensor.data<std::string>()[index] = cell;
      return;
    }
    const std::string number = plain_number(cell);
    require(!number.empty(), "the value is missing; write a number, or NaN");
    store_number(tensor, index, is_number_text(number) ? number : cell);
  }

  CsvTable table_;
  std::span<const TensorSpec> inputs_;
  std::vector<std::string> header_;
};

std::string text_cell(std::string_view text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

}  // namespace

NamedTensors parse_csv(std::string_view bytes, std::span<const TensorSpec> inputs,
                       const CsvOptions& options) {
  require(!inputs.empty(), "the model takes no inputs");
  const bool numeric = std::none_of(inputs.begin(), inputs.end(), is_text);
  const CsvReader reader(parse_csv_table(bytes, numeric), inputs, options);
  if (options.column.empty()) return reader.all();
  const TensorSpec& input = sole_input(inputs);
  return {{input.name, reader.column(options.column, input)}};
}

std::string serialize_csv(const NamedTensors& tensors) {
  const auto rows_of = [](const Tensor& tensor) { return tensor.rank() == 0 ? 1 : tensor.dim(0); };
  const auto columns_of = [](const Tensor& tensor) {
    return element_count(std::span(tensor.shape()).subspan(std::min(tensor.rank(), 1)));
  };
  const int64_t rows = tensors.empty() ? 0 : rows_of(tensors.begin()->second);
  std::string text;
  const auto end_row = [&] {
    if (text.ends_with(',')) text.pop_back();
    text += '\n';
  };
  for (const auto& [name, tensor] : tensors) {
    require(rows_of(tensor) == rows, "{} has {} rows but {} has {}, so they do not make one table",
            in_quotes(name), rows_of(tensor), in_quotes(tensors.begin()->first), rows);
    require(rows > 0 && columns_of(tensor) > 0, "{} is empty, which a table cannot show",
            in_quotes(name));
    for (int64_t column = 0; column < columns_of(tensor); ++column) {
      text += text_cell(columns_of(tensor) == 1 ? name : fmt::format("{}[{}]", name, column)) + ',';
    }
  }
  end_row();
  for (int64_t row = 0; row < rows; ++row) {
    for (const auto& [name, tensor] : tensors) {
      const int64_t columns = columns_of(tensor);
      for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
        text += tensor.dtype() == DType::String ? text_cell(tensor.data<std::string>()[i])
                                                : number_text(tensor, i);
        text += ',';
      }
    }
    end_row();
  }
  return text;
}

}  // namespace headrace::formats
