#pragma once

#include <functional>

#include "kernels/support.h"

namespace headrace::kernels {

using Tokens = std::vector<std::string_view>;

/// The offset of the UTF-8 character after the one at `offset`.
size_t next_character(std::string_view text, size_t offset);
int64_t count_characters(std::string_view text);
/// `length` bytes or characters from `position`, which counts from the end if it is negative.
std::string_view substring(std::string_view text, int64_t position, int64_t length,
                           bool characters);

/// Splits at each byte that is in `delimiters`, or if there is none into bytes.
Tokens split_at_any(std::string_view text, std::string_view delimiters, bool skip_empty);
/// Splits as Python does: at `separator`, or if it is empty at runs of white space. A negative
/// `most` puts no limit on the number of cuts.
Tokens split_at(std::string_view text, std::string_view separator, int64_t most);
/// The tokens of each string of a vector, as a sparse matrix: indices, values and shape.
Tensors tokenize(const Tensor& texts, const std::function<Tokens(std::string_view)>& split,
                 Workers& workers);

struct Ngrams {
  std::string separator;
  Shape widths;
  std::string left_pad;
  std::string right_pad;
  int64_t pad_width = 0;  ///< Negative for as much as each width allows.
  bool preserve_short = false;
  bool operator==(const Ngrams&) const = default;
};
/// The n-grams of each row of a ragged tensor: values and splits.
Tensors ngrams(const Tensor& tokens, const Tensor& splits, const Ngrams& options, Workers& workers);

/// In the alphabet that is safe for URLs.
std::string encode_base64(std::string_view bytes, bool pad);
std::string decode_base64(std::string_view text);
/// Inflates a zlib stream, or with `gzip` a gzip one.
std::string inflate(std::string_view bytes, bool gzip);

/// The first `most` fields of a line of CSV.
Strings split_csv(std::string_view line, char delimiter, bool quotes, size_t most);

}  // namespace headrace::kernels
