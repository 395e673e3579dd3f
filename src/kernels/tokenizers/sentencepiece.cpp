#include "kernels/tokenizers/sentencepiece.h"

#include <algorithm>
#include <iterator>

#include "base/fork.h"
#include "platform/shared_library.h"

namespace headrace::kernels {
namespace {

constexpr double kCyclesPerByte = 400;

std::unique_ptr<SentencePieceLibrary> new_library() {
  using platform::SharedLibrary;
  const auto entry =
      SharedLibrary::isolated(platform::beside_this_library("headrace_sentencepiece.so"))
          .find<decltype(&headrace_new_sentencepiece)>("headrace_new_sentencepiece");
  if (entry == nullptr) {
    fail(ErrorCode::Unimplemented, "the model needs SentencePiece, which could not be loaded: {}",
         SharedLibrary::last_error());
  }
  return std::unique_ptr<SentencePieceLibrary>(entry());
}

void require_success(const std::string& reason) {
  if (!reason.empty()) fail("SentencePiece failed: {}", printable(reason));
}

/// The library counts the bytes of a text, which normalising can multiply, in 32 bits.
std::string_view short_enough(std::string_view text) {
  constexpr size_t kLongestText = size_t{1} << 27;
  require(text.size() <= kLongestText, "a text of {} bytes is too long to tokenise", text.size());
  return text;
}

void require_one_or_each(const Tensor& setting, const Tensor& texts, std::string_view what) {
  require(setting.rank() == 0 || (setting.rank() == 1 && setting.size() >= texts.size()),
          "{} must be a scalar or have an element for each of {} texts, but has shape {}", what,
          texts.size(), setting.shape());
}

template <class T>
T setting_for(const Tensor& setting, int64_t row) {
  return setting.data<T>()[setting.rank() == 0 ? 0 : row];
}

}  // namespace

SentencePiece::SentencePiece(std::string_view serialized) {
  require(!serialized.empty(), "the SentencePiece model is empty");
  const ForkDelay no_fork;
  library_ = new_library();
  const std::string reason = library_->load(serialized);
  require(reason.empty(), "the SentencePiece model is damaged: {}", printable(reason));
}

std::string_view SentencePiece::piece_of(int id) const {
  require(id >= 0 && id < size(), "id {} is outside the vocabulary of {}", id, size());
  return library_->piece_of(id);
}

Piece SentencePiece::marker(int id, std::string_view what) const {
  require(id >= 0, "the SentencePiece model has no piece for {}", what);
  return {std::string(piece_of(id)), id};
}

void SentencePiece::apply(Extras extras, Pieces& pieces, size_t first) const {
  const auto row = [&] { return pieces.begin() + static_cast<ptrdiff_t>(first); };
  if (extras.add_start) pieces.insert(row(), marker(library_->start_id(), "add_bos"));
  if (extras.add_end) pieces.push_back(marker(library_->end_id(), "add_eos"));
  if (extras.reverse) std::reverse(row(), pieces.end());
}

RaggedPieces SentencePiece::encode(const Tensor& texts, const Tensor& choices, const Tensor& alphas,
                                   Extras extras, Workers& workers) const {
  require_one_or_each(choices, texts, "nbest_size");
  require_one_or_each(alphas, texts, "alpha");
  const auto cut = [&](int64_t row, Pieces& pieces, Pacer& pacer) {
    const std::string_view text = short_enough(texts.data<std::string>()[row]);
    pacer.advance(std::ssize(text));
    const size_t first = pieces.size();
    require_success(library_->encode(text, setting_for<int32_t>(choices, row),
                                     setting_for<float>(alphas, row), pieces));
    apply(extras, pieces, first);
  };
  return cut_rows(texts.size(), kCyclesPerByte * typical_length(texts), workers, cut);
}

RaggedPieces SentencePiece::encode_best(const Tensor& texts, int count, Extras extras,
                                        Workers& workers) const {
  require(count >= 1, "nbest_size must be at least 1 with return_nbest, but is {}", count);
  const double length = typical_length(texts);
  std::vector<std::vector<Pieces>> cuts(texts.size());
  workers.parallel_for(texts.size(), count * kCyclesPerByte * length, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      workers.poll();
      require_success(
          library_->encode_best(short_enough(texts.data<std::string>()[i]), count, cuts[i]));
    }
  });
  std::vector<Pieces> rows;
  for (std::vector<Pieces>& some : cuts) std::ranges::move(some, std::back_inserter(rows));
  return cut_rows(std::ssize(rows), 10 * length, workers, [&](int64_t row, Pieces& pieces, Pacer&) {
    apply(extras, rows[row], 0);
    std::ranges::move(rows[row], std::back_inserter(pieces));
  });
}

void SentencePiece::decode(const Tensor& values, const Tensor& splits, Extras extras,
                           const Tensor& texts, Workers& workers) const {
  const Shape rows = read_splits(splits, values.size());
  const double cycles =
      1000 * (1 + static_cast<double>(values.size()) / static_cast<double>(rows.size()));
  workers.parallel_for(texts.size(), cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t row = begin; row < end; ++row) {
      pacer.advance(1 + rows[row + 1] - rows[row]);
      Pieces pieces;
      for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
        pieces.emplace_back().text = values.dtype() == DType::String
                                         ? std::string_view(values.data<std::string>()[i])
                                         : piece_of(values.data<int32_t>()[i]);
      }
      apply(extras, pieces, 0);
      Strings spelled;
      for (Piece& piece : pieces) spelled.push_back(std::move(piece.text));
      require_success(library_->decode(spelled, texts.data<std::string>()[row]));
    }
  });
}

}  // namespace headrace::kernels
