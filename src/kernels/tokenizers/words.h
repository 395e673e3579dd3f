#pragma once

// Tokenisers that need no vocabulary. They cut text into words.

#include "kernels/text/regex.h"
#include "kernels/tokenizers/pieces.h"

namespace headrace::kernels {

/// Cuts at the characters whose bits are set in `spaces`, lowest bit first.
RaggedPieces split_at_spaces(const Tensor& texts, std::string_view spaces, Workers& workers);

/// Cuts rows of code points at Unicode's white space. Gives the code points that are left, their
/// splits into words, each word's first and last offsets in its row, and the splits into rows.
Tensors split_code_points(const Tensor& code_points, const Tensor& splits, Workers& workers);

/// Cuts at the first group of each match of `delimiter`. A delimiter that `kept` matches becomes a
/// piece too. `kept` may be null.
RaggedPieces split_at_matches(const Tensor& texts, const Regex& delimiter, const Regex* kept,
                              Workers& workers);

}  // namespace headrace::kernels
