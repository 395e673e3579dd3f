#pragma once

// What the module headrace_sentencepiece.so offers.
//
// SentencePiece's library holds a release of protobuf, and TensorFlow exports another to the whole
// process. So it is kept apart just as RE2 is: see text/regex.cpp.

#include <string>
#include <string_view>
#include <vector>

#include "kernels/tokenizers/piece.h"

namespace headrace::kernels {

/// A model in SentencePiece's own library. Any number of threads may use one. A function that can
/// fail gives the reason, or else an empty string.
class SentencePieceLibrary {
 public:
  SentencePieceLibrary() = default;
  SentencePieceLibrary(const SentencePieceLibrary&) = delete;
  SentencePieceLibrary& operator=(const SentencePieceLibrary&) = delete;
  virtual ~SentencePieceLibrary() = default;

  /// Comes first, and must succeed before anything else is called.
  virtual std::string load(std::string_view serialized) = 0;

  /// Appends the best cut of `text` if `choices` is 0 or 1. Otherwise it draws one of that many
  /// best cuts, or of all if `choices` is negative, and `alpha` sharpens the odds.
  virtual std::string encode(std::string_view text, int choices, float alpha,
                             Pieces& pieces) const = 0;
  /// The `count` best cuts, or as many as there are.
  virtual std::string encode_best(std::string_view text, int count,
                                  std::vector<Pieces>& cuts) const = 0;
  virtual std::string decode(const std::vector<std::string>& pieces, std::string& text) const = 0;

  virtual int size() const = 0;
  /// `id` must be in [0, size()).
  virtual std::string_view piece_of(int id) const = 0;
  /// The unknown piece's id, if the model has no such piece.
  virtual int id_of(std::string_view piece) const = 0;
  /// The pieces that mark the start and the end of a sentence, or -1.
  virtual int start_id() const = 0;
  virtual int end_id() const = 0;
};

/// The one function that the module exports. The caller owns the result.
extern "C" SentencePieceLibrary* headrace_new_sentencepiece();

}  // namespace headrace::kernels
