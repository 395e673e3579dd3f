#include "kernels/text/strings.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <numeric>

#include "base/base64.h"
#include "kernels/interrupts.h"
#include "kernels/results.h"

namespace headrace::kernels {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

std::string_view without_leading_spaces(std::string_view text) {
  return {std::ranges::find_if_not(text, is_space), text.end()};
}

std::string_view skip_characters(std::string_view text, int64_t count) {
  while (count-- > 0 && !text.empty()) text.remove_prefix(next_character(text, 0));
  return text;
}

/// The n-grams of one width in one row.
struct NgramRun {
  std::span<const std::string> row;
  int64_t width;
  int64_t padding;

  int64_t count() const { return std::max<int64_t>(std::ssize(row) + 2 * padding - width + 1, 0); }
};

/// Calls `visit(run)` for each run of a row, in the order of the results.
template <class Visit>
void for_each_ngram_run(std::span<const std::string> row, const Ngrams& options,
                        const Visit& visit) {
  bool has_any = false;
  for (int64_t width : options.widths) {
    const NgramRun run{row, width,
                       options.pad_width < 0 ? width - 1 : std::min(options.pad_width, width - 1)};
    has_any = has_any || run.count() > 0;
    visit(run);
  }
  if (has_any || !options.preserve_short || row.empty()) return;
  require(options.pad_width >= 0, "preserve_short_sequences needs a pad_width or a width");
  visit(NgramRun{row, std::ssize(row) + 2 * options.pad_width, options.pad_width});
}

void write_ngrams(const NgramRun& run, const Ngrams& options, std::string* next, Pacer& pacer) {
  for (int64_t first = -run.padding; first < run.count() - run.padding; ++first, ++next) {
    pacer.advance(run.width);
    for (int64_t i = first; i < first + run.width; ++i) {
      if (i > first) *next += options.separator;
      *next += i < 0 ? options.left_pad : i < std::ssize(run.row) ? run.row[i] : options.right_pad;
    }
  }
}

/// Room for the tokens of a usual line, so that their list seldom grows.
Tokens reserved_tokens(std::string_view text) {
  Tokens tokens;
  tokens.reserve(std::min<size_t>(text.size() + 1, 64));
  return tokens;
}

// Reads a field that starts with a quote, and leaves `line` at what follows the closing one.
std::string take_quoted(std::string_view& line) {
  std::string field;
  while (true) {
    const size_t quote = line.find('"', 1);
    require(quote != kNowhere, "a quoted field has no closing quote");
    field += line.substr(1, quote - 1);
    line.remove_prefix(quote + 1);
    if (!line.starts_with('"')) return field;
    field += '"';
  }
}

}  // namespace

size_t next_character(std::string_view text, size_t offset) {
  ++offset;
  while (offset < text.size() && continues_character(text[offset])) ++offset;
  return offset;
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::count_if(text.begin(), text.end(), continues_character);
}

std::string_view substring(std::string_view text, int64_t position, int64_t length,
                           bool characters) {
  const int64_t size = characters ? count_characters(text) : std::ssize(text);
  if (position < -size || position > size) {
    fail("position {} is out of range for {}", position, in_quotes(text));
  }
  if (position < 0) position += size;
  if (!characters) return text.substr(position, length);
  text = skip_characters(text, position);
  return text.substr(0, text.size() - skip_characters(text, length).size());
}

Tokens split_at_any(std::string_view text, std::string_view delimiters, bool skip_empty) {
  Tokens tokens = reserved_tokens(text);
  if (delimiters.empty() || text.empty()) {
    for (size_t i = 0; i < text.size(); ++i) tokens.push_back(text.substr(i, 1));
    return tokens;
  }
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of(delimiters, start), text.size());
    if (end > start || !skip_empty) tokens.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return tokens;
}

Tokens split_at(std::string_view text, std::string_view separator, int64_t most) {
  if (most == 0) return {text};
  Tokens tokens = reserved_tokens(text);
  if (separator.empty()) text = without_leading_spaces(text);
  while (std::ssize(tokens) != most) {
    if (separator.empty() && text.empty()) return tokens;
    const size_t end = separator.empty() ? std::ranges::find_if(text, is_space) - text.begin()
                                         : text.find(separator);
    if (end == kNowhere) break;
    tokens.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
    if (separator.empty()) text = without_leading_spaces(text);
  }
  tokens.push_back(text);
  return tokens;
}

Tensors tokenize(const Tensor& texts, const std::function<Tokens(std::string_view)>& split,
                 Workers& workers) {
  const int64_t rows = of_rank(texts, 1, "the input").size();
  const std::string* lines = texts.data<std::string>();
  // The rows go in blocks, each with a list of its own for its tokens.
  constexpr int64_t kBlock = 64;
  constexpr double kCyclesPerBlock = 300.0 * kBlock;
  std::vector<Tokens> blocks(ceil_div(rows, kBlock));
  Shape splits(rows + 1);
  workers.parallel_for(std::ssize(blocks), kCyclesPerBlock, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t row = begin * kBlock; row < std::min(end * kBlock, rows); ++row) {
      pacer.advance(1 + std::ssize(lines[row]));
      const Tokens tokens = split(lines[row]);
      Tokens& block = blocks[row / kBlock];
      block.insert(block.end(), tokens.begin(), tokens.end());
      splits[row + 1] = std::ssize(tokens);
    }
  });
  const int64_t longest = std::ranges::max(splits);
  std::partial_sum(splits.begin(), splits.end(), splits.begin());

  const Tensor indices = empty_result(DType::I64, {splits.back(), 2});
  const Tensor values = Tensor::empty(DType::String, {splits.back()});
  workers.parallel_for(std::ssize(blocks), kCyclesPerBlock, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    int64_t* index = indices.data<int64_t>() + 2 * splits[begin * kBlock];
    for (int64_t row = begin * kBlock; row < std::min(end * kBlock, rows); ++row) {
      for (int64_t column = 0; column < splits[row + 1] - splits[row]; ++column) {
        *index++ = row;
        *index++ = column;
      }
    }
    std::string* value = values.data<std::string>() + splits[begin * kBlock];
    for (const Tokens& block : std::span(blocks).subspan(begin, end - begin)) {
      for (const std::string_view token : block) {
        pacer.advance();
        (value++)->append(token);
      }
    }
  });
  return {indices, values, Tensor::of(Shape{rows, longest})};
}

Tensors ngrams(const Tensor& tokens, const Tensor& splits, const Ngrams& options,
               Workers& workers) {
  if (of_rank(tokens, 1, "data").size() == 0 || splits.size() == 0) {
    return {Tensor::empty(DType::String, {0}), Tensor::zeros(splits.dtype(), splits.shape())};
  }
  const Shape bounds = read_splits(splits, tokens.size());
  const int64_t rows = std::ssize(bounds) - 1;
  const auto row_at = [&, all = tokens.values<std::string>()](int64_t i) {
    return all.subspan(bounds[i], bounds[i + 1] - bounds[i]);
  };
  Shape ends(bounds.size());
  double pieces = 0;
  Pacer counting(workers);
  for (int64_t i = 0; i < rows; ++i) {
    counting.advance(std::ssize(options.widths));
    ends[i + 1] = ends[i];
    for_each_ngram_run(row_at(i), options, [&](const NgramRun& run) {
      ends[i + 1] = std::min(ends[i + 1] + run.count(), kMaxElements);
      pieces += static_cast<double>(run.count()) * static_cast<double>(run.width);
    });
  }
  require_room(
      static_cast<int64_t>(std::min(pieces, static_cast<double>(kMaxElements))),
      1 + options.separator.size() + std::max(options.left_pad.size(), options.right_pad.size()));
  const Tensor result = Tensor::empty(DType::String, {ends.back()});
  const double cycles = 20 + 30 * pieces / static_cast<double>(rows + 1);
  workers.parallel_for(rows, cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    std::string* next = result.data<std::string>() + ends[begin];
    for (int64_t i = begin; i < end; ++i) {
      for_each_ngram_run(row_at(i), options, [&](const NgramRun& run) {
        write_ngrams(run, options, next, pacer);
        next += run.count();
      });
    }
  });
  return {result, integers_as(splits.dtype(), ends)};
}

std::string encode_base64(std::string_view bytes, bool pad) {
  std::string text = to_base64(bytes);
  for (char& c : text) {
    if (c == '+' || c == '/') [[unlikely]]
      c = c == '+' ? '-' : '_';
  }
  while (!pad && text.ends_with('=')) text.pop_back();
  return text;
}

std::string decode_base64(std::string_view text) {
  if (text.size() % 4 == 0 && text.ends_with('=')) text.remove_suffix(text.ends_with("==") ? 2 : 1);
  require(text.size() % 4 != 1, "base64 text cannot have a length of {}", text.size());
  for (const char c : text) {
    const bool is_letter = (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z');
    if (!is_letter && (c < '0' || c > '9') && c != '-' && c != '_')
      fail("invalid character {} in web-safe base64", in_quotes({&c, 1}));
  }
  return from_base64(text);
}

std::string inflate(std::string_view bytes, bool gzip) {
  require(bytes.size() <= std::numeric_limits<uInt>::max(), "the compressed data is too long");
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + (gzip ? 16 : 0)) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  std::string result;
  std::array<char, 1 << 14> block{};
  for (bool done = bytes.empty(); !done;) {
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    const int status = ::inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      fail(ErrorCode::DataLoss, "cannot inflate: {}",
           stream.msg != nullptr ? stream.msg : "the data is cut short");
    }
    require_room(std::ssize(result), 4);
    result.append(block.data(), block.size() - stream.avail_out);
    done = status == Z_STREAM_END && (!gzip || stream.avail_in == 0);
    if (status == Z_STREAM_END) inflateReset(&stream);  // Gzip members may follow one another.
  }
  return result;
}

Strings split_csv(std::string_view line, char delimiter, bool quotes, size_t most) {
  Strings fields;
  fields.reserve(std::min<size_t>(most, 16));
  const bool ends_with_empty_field = line.ends_with(delimiter);
  while (!line.empty() && fields.size() < most) {
    if (line[0] == '\n' || line[0] == '\r') {
      line.remove_prefix(1);
      continue;
    }
    if (quotes && line[0] == '"') {
      fields.push_back(take_quoted(line));
      require(line.empty() || line[0] == delimiter, "a quote inside a field must be doubled");
    } else {
      const std::string& field = fields.emplace_back(line.substr(0, line.find(delimiter)));
      const auto is_special = [quotes](char c) {
        return c == '\r' || c == '\n' || (quotes && c == '"');
      };
      require(std::ranges::none_of(field, is_special),
              "a field that holds a quote or a line break must be quoted");
      line.remove_prefix(field.size());
    }
    if (!line.empty()) line.remove_prefix(1);
  }
  if (ends_with_empty_field && fields.size() < most) fields.emplace_back();
  return fields;
}

}  // namespace headrace::kernels
