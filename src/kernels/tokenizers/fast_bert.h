#pragma once

// TensorFlow Text's FastBertNormalizer and FastWordpieceTokenizer. `model` is the tensor of bytes
// that their Python classes build from a vocabulary.

#include "kernels/tokenizers/pieces.h"

namespace headrace::kernels {

/// Replaces each character as the model says. Gives the texts; for each of their bytes and for each
/// text's end, the offset that it came from; and the splits of those offsets into texts. Without
/// `with_offsets`, every row of offsets is empty.
Tensors fast_bert_normalize(const Tensor& texts, const Tensor& model, bool with_offsets,
                            Workers& workers);

/// Cuts texts into words and wordpieces in one pass. Some models take single words instead.
RaggedPieces fast_wordpieces(const Tensor& texts, const Tensor& model, Workers& workers);

/// Joins each row of ids into words with spaces between them.
void join_fast_wordpieces(const Tensor& ids, const Tensor& splits, const Tensor& model,
                          const Tensor& texts, Workers& workers);

}  // namespace headrace::kernels
