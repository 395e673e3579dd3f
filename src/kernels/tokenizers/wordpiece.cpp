#include "kernels/tokenizers/wordpiece.h"

#include "kernels/text/characters.h"

namespace headrace::kernels {
namespace {

class WordCutter {
 public:
  WordCutter(const LookupTable::TextReader& vocabulary, const WordpieceOptions& options,
             std::string_view word)
      : vocabulary_(&vocabulary), options_(&options), word_(word) {}

  void cut(Pieces& pieces, Pacer& pacer) const {
    const std::string_view unknown = options_->uses_unknown ? options_->unknown : word_;
    if (std::ssize(word_) > options_->most_word_bytes) {
      // TensorFlow Text gives the length of the unknown token here, not that of the word.
      pieces.push_back({std::string(unknown), 0, 0, std::ssize(unknown)});
      return;
    }
    const size_t first = pieces.size();
    for (size_t at = 0; at < word_.size(); at = pieces.back().end) {
      if (!add_piece(at, pieces, pacer)) {
        pieces.resize(first);
        pieces.push_back({std::string(unknown), 0, 0, std::ssize(word_)});
        return;
      }
    }
  }

 private:
  /// Where the longest piece that may start at `begin` ends.
  size_t furthest_end(size_t begin) const {
    if (options_->most_piece_characters <= 0) return word_.size();
    size_t end = begin;
    for (int64_t i = 0; i < options_->most_piece_characters && end < word_.size(); ++i)
      end += character_at(word_, end).length;
    return end;
  }

  /// Where the character before `end` starts.
  size_t step_back(size_t begin, size_t end) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(word_.data() + begin);
    auto offset = static_cast<int32_t>(end - begin);
    U8_BACK_1(bytes, 0, offset);
    return begin + offset;
  }

  bool add_piece(size_t begin, Pieces& pieces, Pacer& pacer) const {
    const size_t mark = begin > 0 ? options_->suffix_mark.size() : 0;
    std::string piece(options_->suffix_mark, 0, mark);
    size_t end = furthest_end(begin);
    piece += word_.substr(begin, end - begin);
    for (; end > begin; end = step_back(begin, end)) {
      piece.resize(mark + end - begin);
      pacer.advance(1 + std::ssize(piece) / 256);
      if (vocabulary_->find(piece, -1) != -1) break;
    }
    if (end == begin) {
      if (!options_->splits_unknown) return false;
      end += character_at(word_, begin).length;
      if (options_->uses_unknown) piece.replace(mark, piece.npos, options_->unknown);
    }
    pieces.push_back({std::move(piece), 0, static_cast<int64_t>(begin), static_cast<int64_t>(end)});
    return true;
  }

  const LookupTable::TextReader* vocabulary_;
  const WordpieceOptions* options_;
  std::string_view word_;
};

}  // namespace

RaggedPieces wordpieces(const Tensor& words, const LookupTable& vocabulary,
                        const WordpieceOptions& options, Workers& workers) {
  const LookupTable::TextReader reader(vocabulary);
  return cut_texts(words, 40, workers, [&](std::string_view word, Pieces& pieces, Pacer& pacer) {
    WordCutter(reader, options, word).cut(pieces, pacer);
  });
}

}  // namespace headrace::kernels
