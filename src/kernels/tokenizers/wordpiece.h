#pragma once

// BERT's subwords: from the left, the longest piece of a word that the vocabulary has. With "un"
// and "##able" in it, "unable" becomes those two.

#include "kernels/arrays/lookup_table.h"
#include "kernels/tokenizers/pieces.h"

namespace headrace::kernels {

struct WordpieceOptions {
  /// What stands before each piece of a word but the first.
  std::string suffix_mark;
  /// A longer word is unknown.
  int64_t most_word_bytes = 0;
  /// Not a limit unless it is positive.
  int64_t most_piece_characters = 0;
  /// Whether `unknown` stands for what the vocabulary lacks, which otherwise stays as it is.
  bool uses_unknown = true;
  std::string unknown;
  /// Whether a character that the vocabulary lacks is unknown alone, rather than its whole word.
  bool splits_unknown = false;
  bool operator==(const WordpieceOptions&) const = default;
};

/// A row of pieces for each word. The pieces have no ids.
RaggedPieces wordpieces(const Tensor& words, const LookupTable& vocabulary,
                        const WordpieceOptions& options, Workers& workers);

}  // namespace headrace::kernels
