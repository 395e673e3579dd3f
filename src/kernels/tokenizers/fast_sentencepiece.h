#pragma once

// TensorFlow Text's FastSentencepieceTokenizer. Its Python class turns a SentencePiece model into
// two tensors of bytes, one for each direction. Its tokens are not always those of SentencePiece's
// own library: it treats every model as one of unigrams, and has no pieces for single bytes.

#include "kernels/tokenizers/pieces.h"
#include "kernels/tokenizers/sentencepiece.h"

namespace headrace::kernels {

/// Gives each text the pieces whose scores have the highest sum. Only their ids are set.
RaggedPieces fast_sentence_pieces(const Tensor& texts, const Tensor& model,
                                  SentencePiece::Extras extras, Workers& workers);

/// Joins each row of ids into a text.
void join_fast_sentence_pieces(const Tensor& ids, const Tensor& splits, const Tensor& model,
                               const Tensor& texts, Workers& workers);

}  // namespace headrace::kernels
