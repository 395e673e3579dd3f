#include "kernels/tokenizers/words.h"

#include <unicode/uchar.h>

#include <optional>
#include <utility>

#include "kernels/text/characters.h"

namespace headrace::kernels {

RaggedPieces split_at_spaces(const Tensor& texts, std::string_view spaces, Workers& workers) {
  const auto is_space = [spaces](int32_t code) {
    return code >= 0 && code / 8 < std::ssize(spaces) && (spaces[code / 8] >> (code % 8) & 1) != 0;
  };
  return cut_texts(texts, 10, workers, [&](std::string_view text, Pieces& pieces, Pacer& pacer) {
    constexpr size_t kBetweenWords = std::string_view::npos;
    size_t word = kBetweenWords;
    for (size_t at = 0; at < text.size();) {
      const Character next = character_at(text, at);
      if (!is_space(next.code)) {
        word = std::min(word, at);
      } else if (word != kBetweenWords) {
        // TensorFlow Text leaves all but the last byte of a wide space on the word before it.
        add_span(pieces, text, word, at + next.length - 1);
        word = kBetweenWords;
        pacer.advance();
      }
      at += next.length;
    }
    if (word != kBetweenWords) add_span(pieces, text, word, text.size());
  });
}

Tensors split_code_points(const Tensor& code_points, const Tensor& splits, Workers& workers) {
  const Shape rows = read_splits(splits, code_points.size());
  const int32_t* codes = code_points.data<int32_t>();
  std::vector<int32_t> kept;
  Shape word_splits;
  Shape begins;
  Shape ends;
  Shape row_splits = {0};
  Pacer pacer(workers);
  for (size_t row = 0; row + 1 < rows.size(); ++row) {
    bool in_word = false;
    for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
      pacer.advance();
      const bool was_in_word = std::exchange(in_word, u_isUWhiteSpace(codes[i]) == 0);
      if (!in_word) continue;
      if (!was_in_word) {
        word_splits.push_back(std::ssize(kept));
        begins.push_back(i - rows[row]);
        ends.push_back(begins.back());
      }
      kept.push_back(codes[i]);
      ++ends.back();
    }
    row_splits.push_back(std::ssize(begins));
  }
  word_splits.push_back(std::ssize(kept));
  return {Tensor::of(kept), integers_as(splits.dtype(), word_splits), Tensor::of(begins),
          Tensor::of(ends), integers_as(splits.dtype(), row_splits)};
}

RaggedPieces split_at_matches(const Tensor& texts, const Regex& delimiter, const Regex* kept,
                              Workers& workers) {
  return cut_texts(texts, 100, workers, [&](std::string_view whole, Pieces& pieces, Pacer& pacer) {
    // TensorFlow Text stops reading at a zero byte.
    const std::string_view text = whole.substr(0, whole.find('\0'));
    size_t at = 0;
    while (const std::optional<Regex::Match> match = delimiter.find(text.substr(at))) {
      require(match->end > 0,
              "the delimiter's pattern matches an empty text, so it never advances");
      pacer.advance(static_cast<int64_t>(match->end));
      const size_t begin = at + match->group_begin;
      const size_t end = at + match->group_end;
      if (begin > at) add_span(pieces, text, at, begin);
      if (kept != nullptr && kept->matches(text.substr(begin, end - begin)))
        add_span(pieces, text, begin, end);
      at += match->end;
    }
    if (at < text.size()) add_span(pieces, text, at, text.size());
  });
}

}  // namespace headrace::kernels
