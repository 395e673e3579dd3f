#include "kernels/text/strings.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "base/base64.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

constexpr std::string_view kSpaces = " \t\n\v\f\r";
constexpr size_t kNowhere = std::string_view::npos;

bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

std::string_view without_leading_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

std::string_view skip_characters(std::string_view text, int64_t count) {
  while (count-- > 0 && !text.empty()) text.remove_prefix(next_character(text, 0));
  return text;
}

void add_ngrams(std::span<const std::string> row, int64_t width, int64_t padding,
                const Ngrams& options, Strings& result, Pacer& pacer) {
  const int64_t end = std::ssize(row) + padding;
  if (end + padding >= width) {
    require_room(
        end + padding - width + 1,
        sizeof(std::string) + width * (1 + options.separator.size() + options.left_pad.size() +
                                       options.right_pad.size()));
  }
  for (int64_t first = -padding; first + width <= end; ++first) {
    pacer.advance(width);
    std::string& ngram = result.emplace_back();
    for (int64_t i = first; i < first + width; ++i) {
      if (i > first) ngram += options.separator;
      ngram += i < 0 ? options.left_pad : i < std::ssize(row) ? row[i] : options.right_pad;
    }
  }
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
  Tokens tokens;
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
  Tokens tokens;
  if (separator.empty()) text = without_leading_spaces(text);
  while (std::ssize(tokens) != most) {
    if (separator.empty() && text.empty()) return tokens;
    const size_t end = separator.empty() ? std::min(text.find_first_of(kSpaces), text.size())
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
  Shape indices;
  Strings values;
  int64_t longest = 0;
  Pacer pacer(workers);
  for (int64_t row = 0; row < of_rank(texts, 1, "the input").size(); ++row) {
    pacer.advance(1 + std::ssize(texts.data<std::string>()[row]));
    int64_t column = 0;
    for (std::string_view token : split(texts.data<std::string>()[row])) {
      pacer.advance();
      indices.insert(indices.end(), {row, column++});
      values.emplace_back(token);
    }
    longest = std::max(longest, column);
  }
  const int64_t count = std::ssize(values);
  return {Tensor::of(indices, {count, 2}), string_tensor(std::move(values)),
          Tensor::of(Shape{texts.size(), longest})};
}

Tensors ngrams(const Tensor& tokens, const Tensor& splits, const Ngrams& options,
               Workers& workers) {
  if (of_rank(tokens, 1, "data").size() == 0 || splits.size() == 0) {
    return {Tensor::empty(DType::String, {0}), Tensor::zeros(splits.dtype(), splits.shape())};
  }
  const Shape bounds = read_splits(splits, tokens.size());
  Strings result;
  Shape ends = {0};
  Pacer pacer(workers);
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    const auto row = tokens.values<std::string>().subspan(bounds[i], bounds[i + 1] - bounds[i]);
    for (int64_t width : options.widths) {
      const int64_t padding =
          options.pad_width < 0 ? width - 1 : std::min(options.pad_width, width - 1);
      add_ngrams(row, width, padding, options, result, pacer);
    }
    if (options.preserve_short && !row.empty() && std::ssize(result) == ends.back()) {
      require(options.pad_width >= 0, "preserve_short_sequences needs a pad_width or a width");
      add_ngrams(row, std::ssize(row) + 2 * options.pad_width, options.pad_width, options, result,
                 pacer);
    }
    ends.push_back(std::ssize(result));
  }
  return {string_tensor(std::move(result)), integers_as(splits.dtype(), ends)};
}

std::string encode_base64(std::string_view bytes, bool pad) {
  std::string text = to_base64(bytes);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  if (!pad) std::erase(text, '=');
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
      require(field.find_first_of(quotes ? "\"\r\n" : "\r\n") == kNowhere,
              "a field that holds a quote or a line break must be quoted");
      line.remove_prefix(field.size());
    }
    if (!line.empty()) line.remove_prefix(1);
  }
  if (ends_with_empty_field && fields.size() < most) fields.emplace_back();
  return fields;
}

}  // namespace headrace::kernels
