// Wordpieces in linear time, after Song and others, "Fast WordPiece Tokenization" (2021).
//
// The vocabulary is a trie. When the next byte has no edge, the node says which pieces are now
// certain, and at which node to go on. With the pieces "a", "abcd", "##b" and "##bc", the node for
// "abc" gives "a" and leads to the node for "##bc". So no byte is read twice.

#include <unicode/uchar.h>

#include <algorithm>
#include <array>

#include "kernels/text/characters.h"
#include "kernels/text/unicode_versions.h"
#include "kernels/tokenizers/fast_bert.h"
#include "kernels/tokenizers/flat_model.h"

namespace headrace::kernels {
namespace {

/// The fields of the model's table.
enum Field : uint8_t {
  kTrie,
  kDeadEnds,
  kCertainPieces,
  kSuffixRoot,
  kMostWordBytes,
  kSuffixMark,
  kUnknown,
  kUnknownId,
  kPiecesOfMark,
  kAfterPunctuation,
  kFindsWords,
  kCanJoin,
  kVocabulary,
  kIsSuffix,
};

/// What to do at a node that has no edge for the next byte.
struct DeadEnd {
  static constexpr uint32_t kNoWayOn = 0xFFFFFFFF;
  uint32_t next_node;
  /// 24 bits of offset among the certain pieces, and 8 for their number less one.
  uint32_t certain;
};

/// A piece of the vocabulary, as the model packs it.
struct PackedPiece {
  uint32_t bits;
  bool is_suffix() const { return (bits >> 30) != 0; }
  int64_t id() const { return bits >> 8 & 0x3FFFFF; }
  /// Without the suffix mark.
  size_t length() const { return (bits & 0xFF) + 1; }
};

struct Vocabulary {
  explicit Vocabulary(const FlatTable& model)
      : trie(model.array<uint32_t>(kTrie)),
        dead_ends(model.array<DeadEnd>(kDeadEnds)),
        certain_pieces(model.array<PackedPiece>(kCertainPieces)),
        pieces_of_mark(model.array<PackedPiece>(kPiecesOfMark)),
        suffix_root(model.number<uint32_t>(kSuffixRoot)),
        after_punctuation(model.number<uint32_t>(kAfterPunctuation)),
        most_word_bytes(model.number<int32_t>(kMostWordBytes)),
        suffix_mark(model.text(kSuffixMark)),
        unknown(model.text(kUnknown)),
        unknown_id(model.number<int32_t>(kUnknownId)) {}

  ByteTrie trie;
  FlatArray<DeadEnd> dead_ends;
  FlatArray<PackedPiece> certain_pieces;
  /// How a word that is just the suffix mark is cut.
  FlatArray<PackedPiece> pieces_of_mark;
  /// A word is used up when it reaches one of these two nodes.
  uint32_t suffix_root;
  uint32_t after_punctuation;
  int64_t most_word_bytes;
  std::string_view suffix_mark;
  std::string_view unknown;
  int64_t unknown_id;
};

/// Whether BERT makes the character a word of its own: punctuation, ASCII's symbols and ideographs.
bool stands_alone(int32_t code) {
  if (code < 0x80) {
    const int32_t lower = code | 0x20;
    return code > ' ' && code < 0x7F && (code < '0' || code > '9') && (lower < 'a' || lower > 'z');
  }
  constexpr std::array<std::pair<int32_t, int32_t>, 6> kIdeographs = {{{0x3400, 0x4DBF},
                                                                       {0x4E00, 0x9FFF},
                                                                       {0xF900, 0xFAFF},
                                                                       {0x20000, 0x2A6DF},
                                                                       {0x2A700, 0x2CEAF},
                                                                       {0x2F800, 0x2FA1F}}};
  const auto holds = [code](auto range) { return code >= range.first && code <= range.second; };
  return std::ranges::any_of(kIdeographs, holds) ||
         (u_ispunct(code) != 0 && !is_newer(code, UnicodeVersion::OfTensorFlowText));
}

bool is_space(int32_t code) { return code == ' ' || (code >= 0 && u_isUWhiteSpace(code) != 0); }

/// One word of a text on its way through the trie.
class Word {
 public:
  Word(const Vocabulary& vocabulary, std::string_view text, size_t begin, Pieces& pieces)
      : vocabulary_(&vocabulary),
        text_(text),
        pieces_(&pieces),
        first_piece_(pieces.size()),
        begin_(begin),
        covered_(begin) {}

  /// Takes the next bytes, unless no pieces can continue with them.
  bool take(std::string_view bytes) {
    while (!vocabulary_->trie.advance(node_, bytes)) {
      if (!leave_dead_end()) return false;
    }
    return true;
  }

  /// Adds the pieces that are still open, for a word that ends at `end`.
  void finish(size_t end) {
    if (node_ == ByteTrie::kRoot) return;
    if (node_ == vocabulary_->suffix_root && covered_ == begin_) {
      const FlatArray<PackedPiece>& pieces = vocabulary_->pieces_of_mark;
      if (pieces.size() == 1 && pieces[0].id() == vocabulary_->unknown_id) return give_up(end);
      for (size_t i = 0; i < pieces.size(); ++i) add(pieces[i]);
      return;
    }
    while (node_ != vocabulary_->suffix_root && node_ != vocabulary_->after_punctuation) {
      if (!leave_dead_end()) return give_up(end);
    }
  }

  /// Replaces the word's pieces by the unknown token.
  void give_up(size_t end) {
    pieces_->resize(first_piece_);
    pieces_->push_back({std::string(vocabulary_->unknown), vocabulary_->unknown_id,
                        static_cast<int64_t>(begin_), static_cast<int64_t>(end)});
  }

 private:
  bool leave_dead_end() {
    const DeadEnd way = vocabulary_->dead_ends[node_];
    if (const std::optional<uint32_t> own_piece = vocabulary_->trie.value_at(node_)) {
      add({*own_piece});
    } else if (way.next_node == DeadEnd::kNoWayOn) {
      return false;
    } else {
      for (uint32_t i = 0; i <= (way.certain & 0xFF); ++i)
        add(vocabulary_->certain_pieces[(way.certain >> 8) + i]);
    }
    node_ = way.next_node;
    return true;
  }

  // Each piece uses up text, so even a damaged model cannot go round for ever.
  void add(PackedPiece piece) {
    const bool is_first = covered_ == begin_;
    // A word may itself start with the suffix mark.
    const size_t length =
        piece.length() + (is_first && piece.is_suffix() ? vocabulary_->suffix_mark.size() : 0);
    if (length > text_.size() - covered_) fail_damaged_tokenizer();
    Piece& added = pieces_->emplace_back();
    if (!is_first) added.text = vocabulary_->suffix_mark;
    added.text += piece.id() == vocabulary_->unknown_id ? vocabulary_->unknown
                                                        : text_.substr(covered_, length);
    added.id = piece.id();
    added.begin = static_cast<int64_t>(covered_);
    covered_ += length;
    added.end = static_cast<int64_t>(covered_);
  }

  const Vocabulary* vocabulary_;
  std::string_view text_;
  Pieces* pieces_;
  size_t first_piece_;
  size_t begin_;
  /// Where the text that has become pieces ends.
  size_t covered_;
  uint32_t node_ = ByteTrie::kRoot;
};

void cut_word(const Vocabulary& vocabulary, std::string_view text, Pieces& pieces) {
  if (text.empty()) return;
  Word word(vocabulary, text, 0, pieces);
  const bool is_known = std::ssize(text) <= vocabulary.most_word_bytes &&
                        std::ranges::all_of(text, [&](char byte) { return word.take({&byte, 1}); });
  is_known ? word.finish(text.size()) : word.give_up(text.size());
}

/// Cuts the word that starts at `begin`, and says where the next may start.
size_t cut_next_word(const Vocabulary& vocabulary, std::string_view text, size_t begin,
                     Pieces& pieces) {
  Word word(vocabulary, text, begin, pieces);
  size_t at = begin;
  Character last;
  Character next;
  for (; at < text.size(); at += next.length, last = next) {
    next = character_at(text, at);
    if (static_cast<int64_t>(at + next.length - begin) > vocabulary.most_word_bytes ||
        !word.take({text.data() + at, next.length}))
      break;
  }
  if (at == text.size() || is_space(next.code)) {
    word.finish(at);
    return at + next.length;
  }
  if (at > begin && (stands_alone(next.code) || stands_alone(last.code))) {
    word.finish(at);
    return at;
  }
  // The word is too long or has a character that the vocabulary lacks, so all of it is unknown.
  const bool is_whole = stands_alone(next.code);
  for (at += next.length; at < text.size() && !is_whole; at += next.length) {
    next = character_at(text, at);
    if (is_space(next.code) || stands_alone(next.code)) break;
  }
  word.give_up(at);
  return at;
}

}  // namespace

RaggedPieces fast_wordpieces(const Tensor& texts, const Tensor& model, Workers& workers) {
  const FlatTable table(model);
  const Vocabulary vocabulary(table);
  const bool finds_words = table.number<uint8_t>(kFindsWords) != 0;
  return cut_texts(texts, 30, workers, [&](std::string_view text, Pieces& pieces, Pacer& pacer) {
    if (!finds_words) return cut_word(vocabulary, text, pieces);
    for (size_t at = 0; at < text.size(); pacer.advance())
      at = cut_next_word(vocabulary, text, at, pieces);
  });
}

void join_fast_wordpieces(const Tensor& ids, const Tensor& splits, const Tensor& model,
                          const Tensor& texts, Workers& workers) {
  const FlatTable table(model);
  const Shape rows = read_splits(splits, ids.size());
  if (texts.size() > 0 && table.number<uint8_t>(kCanJoin) == 0) {
    fail(ErrorCode::FailedPrecondition, "the tokeniser was built without support_detokenization");
  }
  const FlatArray<uint8_t> is_suffix = table.array<uint8_t>(kIsSuffix);
  Pacer pacer(workers);
  for (int64_t row = 0; row < texts.size(); ++row) {
    std::string text;
    for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
      pacer.advance();
      const int32_t id = ids.data<int32_t>()[i];
      require(id >= 0 && id < std::ssize(is_suffix), "id {} is outside the vocabulary of {}", id,
              is_suffix.size());
      if (i == rows[row] && is_suffix[id] != 0) text += table.text(kSuffixMark);
      if (i > rows[row] && is_suffix[id] == 0) text += ' ';
      text += table.text(kVocabulary, id);
    }
    texts.data<std::string>()[row] = std::move(text);
  }
}

}  // namespace headrace::kernels
