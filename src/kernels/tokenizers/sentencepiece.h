#pragma once

#include "base/object.h"
#include "kernels/tokenizers/pieces.h"
#include "kernels/tokenizers/sentencepiece_library.h"

namespace headrace::kernels {

/// A SentencePiece model, applied to tensors. It never changes, so any threads may share one.
class SentencePiece : public Object {
 public:
  /// What is done to each row of pieces, in this order.
  struct Extras {
    bool add_start = false;
    bool add_end = false;
    bool reverse = false;
  };

  /// Throws if `serialized` is not the contents of a `.model` file.
  explicit SentencePiece(std::string_view serialized);

  /// A row for each text. `choices` and `alphas` have one element, or one for each text: see
  /// SentencePieceLibrary::encode.
  RaggedPieces encode(const Tensor& texts, const Tensor& choices, const Tensor& alphas,
                      Extras extras, Workers& workers) const;
  /// A row for each of the `count` best cuts of each text.
  RaggedPieces encode_best(const Tensor& texts, int count, Extras extras, Workers& workers) const;
  /// Fills `texts` from rows of ids or of pieces.
  void decode(const Tensor& values, const Tensor& splits, Extras extras, const Tensor& texts,
              Workers& workers) const;

  int size() const { return library_->size(); }
  /// Throws if the model has no such id.
  std::string_view piece_of(int id) const;
  int id_of(std::string_view piece) const { return library_->id_of(piece); }

 private:
  /// Applies `extras` to the row that starts at `first` and ends with `pieces`.
  void apply(Extras extras, Pieces& pieces, size_t first) const;
  Piece marker(int id, std::string_view what) const;

  std::unique_ptr<SentencePieceLibrary> library_;
};

}  // namespace headrace::kernels
