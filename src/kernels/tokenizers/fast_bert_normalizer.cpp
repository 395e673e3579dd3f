#include <algorithm>

#include "kernels/results.h"
#include "kernels/text/characters.h"
#include "kernels/tokenizers/fast_bert.h"
#include "kernels/tokenizers/flat_model.h"

namespace headrace::kernels {
namespace {

class Replacements {
 public:
  explicit Replacements(const FlatTable& model)
      : trie_(model.array<uint32_t>(kTrie)),
        entry_for_zero_(model.number<uint32_t>(kEntryForZero)),
        pool_(model.text(kPool)) {}

  /// What stands for the bytes of one character, unless they stay.
  std::optional<std::string_view> find(std::string_view character) const {
    // An entry has a bit that marks a change, 24 bits of offset into the pool, and 6 of length.
    const uint32_t entry = entry_for(character);
    if ((entry & 0x40000000) == 0) return std::nullopt;
    const size_t offset = entry >> 6 & 0xFFFFFF;
    const size_t length = entry & 0x3F;
    if (length == 0) return std::string_view();
    if (offset + length > pool_.size()) fail_damaged_tokenizer();
    return pool_.substr(offset, length);
  }

 private:
  /// The fields of the model's table.
  static constexpr int kTrie = 1;
  static constexpr int kEntryForZero = 2;
  static constexpr int kPool = 3;

  uint32_t entry_for(std::string_view character) const {
    if (character[0] == '\0') return entry_for_zero_;
    uint32_t node = ByteTrie::kRoot;
    return trie_.advance(node, character) ? trie_.value_at(node).value_or(0) : 0;
  }

  ByteTrie trie_;
  uint32_t entry_for_zero_;
  std::string_view pool_;
};

// Every byte of a replacement comes from the first byte of what it replaces.
std::string normalize(std::string_view text, const Replacements& replacements, Shape* sources,
                      Pacer& pacer) {
  std::string result;
  result.reserve(text.size());
  size_t copied = 0;
  const auto copy_until = [&](size_t end) {
    result += text.substr(copied, end - copied);
    for (; sources != nullptr && copied < end; ++copied)
      sources->push_back(static_cast<int64_t>(copied));
  };
  for (size_t at = 0; at < text.size();) {
    pacer.advance();
    const size_t length = character_at(text, at).length;
    if (const auto replacement = replacements.find({text.data() + at, length})) {
      copy_until(at);
      result += *replacement;
      if (sources != nullptr) sources->resize(result.size(), static_cast<int64_t>(at));
      copied = at + length;
    }
    at += length;
  }
  copy_until(text.size());
  if (sources != nullptr) sources->push_back(std::ssize(text));
  return result;
}

}  // namespace

Tensors fast_bert_normalize(const Tensor& texts, const Tensor& model, bool with_offsets,
                            Workers& workers) {
  const Replacements replacements{FlatTable(model)};
  const std::string* given = texts.data<std::string>();
  const Tensor results = empty_result(DType::String, texts.shape());
  std::vector<Shape> sources(with_offsets ? texts.size() : 0);
  workers.parallel_for(texts.size(), 15 * typical_length(texts), [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t i = begin; i < end; ++i) {
      results.data<std::string>()[i] =
          normalize(given[i], replacements, with_offsets ? &sources[i] : nullptr, pacer);
    }
  });
  Shape splits(texts.size() + 1);
  for (size_t i = 0; i < sources.size(); ++i) splits[i + 1] = splits[i] + std::ssize(sources[i]);
  const Tensor offsets = empty_result(DType::I64, {splits.back()});
  for (size_t i = 0; i < sources.size(); ++i)
    std::ranges::copy(sources[i], offsets.data<int64_t>() + splits[i]);
  return {results, offsets, Tensor::of(splits)};
}

}  // namespace headrace::kernels
