#include "kernels/tokenizers/fast_sentencepiece.h"

#include <algorithm>

#include "kernels/tokenizers/flat_model.h"

namespace headrace::kernels {
namespace {

/// The fields of the two models' tables. Both start with a version.
enum EncoderField : uint8_t {
  kStartId = 1,
  kEndId,
  kUnknownId,
  kUnknownScore,
  kFirstId,
  kPieces,
  kScores,
  kJoinsSpaces,
  kAddsSpace,
  kMarksSpaces,
  kReplaced,
  kReplacements,
};
enum DecoderField : uint8_t { kFirstDecodedId = 1, kTexts, kDropsSpace = 5 };

FlatTable open_model(const Tensor& model) {
  const FlatTable table(model);
  if (table.number<uint8_t>(0) != 0) fail_damaged_tokenizer();
  return table;
}

FlatArray<uint32_t> trie_in(const FlatTable& model, int field) {
  const std::optional<FlatTable> trie = model.table(field);
  return trie ? trie->array<uint32_t>(0) : FlatArray<uint32_t>();
}

/// Calls `visit(length, value)` for each key with which `text` starts, the shortest first.
template <class Visit>
void for_each_prefix(FlatArray<uint32_t> units, std::string_view text, const Visit& visit) {
  if (units.size() == 0) return;
  const ByteTrie trie(units);
  uint32_t node = ByteTrie::kRoot;
  for (size_t at = 0; at < text.size() && trie.advance(node, {&text[at], 1}); ++at) {
    if (const std::optional<uint32_t> value = trie.value_at(node)) visit(at + 1, *value);
  }
}

std::string_view until_zero(std::string_view text) { return text.substr(0, text.find('\0')); }

bool is_space(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

/// Turns each run of two or more spaces into one, and drops a space at the end.
std::string with_spaces_joined(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (is_space(byte) && !result.empty() && is_space(result.back())) {
      result.back() = ' ';
    } else {
      result += byte;
    }
  }
  if (!result.empty() && is_space(result.back())) result.pop_back();
  return result;
}

std::string with_spaces_marked(std::string_view text) {
  std::string result;
  for (const char& byte : text) result += is_space(byte) ? "\u2581" : std::string_view(&byte, 1);
  return result;
}

class Encoder {
 public:
  explicit Encoder(const FlatTable& model)
      : model_(model),
        pieces_(trie_in(model, kPieces)),
        scores_(model.array<float>(kScores)),
        replaced_(trie_in(model, kReplaced)),
        replacements_(model.text(kReplacements)),
        unknown_id_(model.number<int32_t>(kUnknownId, -1)),
        unknown_score_(model.number<float>(kUnknownScore)),
        first_id_(model.number<int32_t>(kFirstId)) {}

  void encode(std::string_view text, SentencePiece::Extras extras, Pieces& pieces,
              Pacer& pacer) const {
    const std::vector<Step> steps = best_steps(normalize(text, pacer), pacer);
    const auto first = std::ssize(pieces);
    // The steps lead backwards.
    if (extras.add_end) pieces.push_back({.id = model_.number<int32_t>(kEndId)});
    for (const Step* step = &steps.back(); step->from >= 0; step = &steps[step->from])
      pieces.push_back({.id = step->id == unknown_id_ ? step->id : step->id + first_id_});
    if (extras.add_start) pieces.push_back({.id = model_.number<int32_t>(kStartId)});
    if (!extras.reverse) std::reverse(pieces.begin() + first, pieces.end());
  }

 private:
  /// The last piece of the best way to cut the text up to some byte.
  struct Step {
    float total = 0;
    int64_t id = -1;
    /// Where the piece starts, or -1 if no way leads here.
    int64_t from = -1;
  };

  std::string normalize(std::string_view given, Pacer& pacer) const {
    if (given.empty()) return {};
    const bool adds_space = model_.number<uint8_t>(kAddsSpace) != 0;
    std::string text = with_replacements((adds_space ? " " : "") + std::string(given), pacer);
    if (model_.number<uint8_t>(kJoinsSpaces) != 0) text = with_spaces_joined(text);
    return model_.number<uint8_t>(kMarksSpaces) != 0 ? with_spaces_marked(text) : text;
  }

  std::string with_replacements(std::string_view text, Pacer& pacer) const {
    std::string result;
    for (size_t used = 0; !text.empty(); text.remove_prefix(used)) {
      pacer.advance();
      std::string_view replacement = text.substr(0, 1);
      used = 1;
      for_each_prefix(replaced_, text, [&](size_t length, uint32_t offset) {
        if (offset > replacements_.size()) fail_damaged_tokenizer();
        replacement = until_zero(replacements_.substr(offset));
        used = length;
      });
      result += replacement;
    }
    return result;
  }

  // Of two ways with one total, the one that is found first stays.
  std::vector<Step> best_steps(std::string_view text, Pacer& pacer) const {
    std::vector<Step> steps(text.size() + 1);
    const auto offer = [&](size_t end, const Step& step) {
      if (steps[end].from < 0 || steps[end].total < step.total) steps[end] = step;
    };
    for (int64_t at = 0; at < std::ssize(text); ++at) {
      pacer.advance();
      const Step last = steps[at];
      if (at > 0 && last.from < 0) continue;
      // Any byte may be unknown, and a run of such bytes is one piece.
      if (unknown_id_ >= 0) {
        offer(at + 1,
              {last.total + unknown_score_, unknown_id_, last.id == unknown_id_ ? last.from : at});
      }
      for_each_prefix(pieces_, text.substr(at), [&](size_t length, uint32_t id) {
        offer(at + length, {last.total + scores_[id], id, at});
      });
    }
    return steps;
  }

  FlatTable model_;
  FlatArray<uint32_t> pieces_;
  FlatArray<float> scores_;
  /// A trie of what normalisation replaces. Its values are offsets into the replacements.
  FlatArray<uint32_t> replaced_;
  std::string_view replacements_;
  int64_t unknown_id_;
  float unknown_score_;
  int64_t first_id_;
};

}  // namespace

RaggedPieces fast_sentence_pieces(const Tensor& texts, const Tensor& model,
                                  SentencePiece::Extras extras, Workers& workers) {
  const Encoder encoder(open_model(model));
  return cut_texts(texts, 80, workers, [&](std::string_view text, Pieces& pieces, Pacer& pacer) {
    encoder.encode(text, extras, pieces, pacer);
  });
}

void join_fast_sentence_pieces(const Tensor& ids, const Tensor& splits, const Tensor& model,
                               const Tensor& texts, Workers& workers) {
  const FlatTable table = open_model(model);
  const Shape rows = read_splits(splits, ids.size());
  const int64_t first_id = table.number<int32_t>(kFirstDecodedId);
  const int64_t count = std::ssize(table.array<uint32_t>(kTexts));
  const bool drops_space = table.number<uint8_t>(kDropsSpace) != 0;
  Pacer pacer(workers);
  for (int64_t row = 0; row < texts.size(); ++row) {
    std::string text;
    for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
      pacer.advance();
      const int32_t id = ids.data<int32_t>()[i];
      require(id >= first_id && id - first_id < count, "id {} is outside the vocabulary of {}", id,
              count);
      const std::string_view piece = until_zero(table.text(kTexts, id - first_id));
      text += piece.substr(drops_space && i == rows[row] && piece.starts_with(' ') ? 1 : 0);
    }
    texts.data<std::string>()[row] = std::move(text);
  }
}

}  // namespace headrace::kernels
