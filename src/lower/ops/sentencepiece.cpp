// TensorFlow Text's SentencePiece tokenisers. The first one's model is a resource that never
// changes, and the fast one's is a tensor of bytes.

#include "kernels/tokenizers/sentencepiece.h"

#include "kernels/tokenizers/fast_sentencepiece.h"
#include "lower/compose/library.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

using kernels::SentencePiece;
using Tokenizer = std::shared_ptr<const SentencePiece>;

// Nodes that hold the same model share one copy of it.
Value create_tokenizer(const Op& op) {
  const std::string model = op.attr_string("model", "");
  return ir::constant(op.graph(), op.site().resources().object("SentencePiece " + model, [&] {
    return std::make_shared<SentencePiece>(model);
  }));
}

Tokenizer tokenizer_of(const Op& op) {
  Tokenizer tokenizer = std::dynamic_pointer_cast<SentencePiece>(op.resource_at(0));
  require(tokenizer != nullptr, "the handle does not name a SentencePiece model");
  return tokenizer;
}

/// From the last three inputs.
SentencePiece::Extras extras_in(Inputs in) {
  const Inputs flags = in.last(3);
  return {.add_start = kernels::single_integer(flags[0], "add_bos") != 0,
          .add_end = kernels::single_integer(flags[1], "add_eos") != 0,
          .reverse = kernels::single_integer(flags[2], "reverse") != 0};
}

/// Whether the op may draw its tokens at random, so that two calls of it differ.
bool may_sample(const Op& op) {
  const std::optional<Tensor> choices = op.if_known(op[2]);
  return !choices || std::ranges::any_of(to_ints(*choices),
                                         [](int64_t count) { return count != 0 && count != 1; });
}

// The op without offsets is the first two results of the one with them.
Values tokenize(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, const Tokenizer& tokenizer, bool all_best,
                      bool as_text, DType split_type) {
    const kernels::RaggedPieces pieces =
        all_best ? tokenizer->encode_best(in[0], *kernels::single(in[1], "nbest_size").data<int>(),
                                          extras_in(in), workers)
                 : tokenizer->encode(in[0], in[1], in[2], extras_in(in), workers);
    return Tensors{as_text ? pieces.texts : pieces.ids,
                   kernels::integers_as(split_type, pieces.splits), pieces.begins, pieces.ends};
  };
  const bool gives_best = op.attr_bool("return_nbest", false);
  const bool gives_text = op.attr_dtype("out_type", DType::I32) == DType::String;
  const DType splits_as = op.attr_dtype("Tsplits", DType::I64);
  const FoundType numbers = {DType::I64, {Found{0}}};
  const FoundType splits =
      gives_best ? FoundType(splits_as, {Found{1, 1}}) : FoundType(splits_as, {op[1].count() + 1});
  Values results = op.dynamic(
      {op[1], op[2], op[3], op[4], op[5], op[6]},
      {gives_text ? FoundType(DType::String, {Found{0}}) : numbers, splits, numbers, numbers},
      routine_of(op, run, tokenizer_of(op), gives_best, gives_text, splits_as),
      /*effect=*/!gives_best && may_sample(op));
  if (!gives_text) results[0] = ir::cast(results[0], DType::I32);
  return results;
}

Values detokenize(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers, const Tokenizer& tokenizer) {
    tokenizer->decode(in[0], in[1], extras_in(in), out[0], workers);
  };
  return call_validating(op, {op[1], op[2], op[3], op[4], op[5]},
                         {{DType::String, {greater(op[2].count() - 1, 0)}}}, run, tokenizer_of(op));
}

Value ids_to_pieces(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& /*workers*/, const Tokenizer& tokenizer) {
    std::ranges::transform(in[0].values<int32_t>(), out[0].data<std::string>(),
                           [&](int32_t id) { return tokenizer->piece_of(id); });
  };
  return call_for(op, {op[1]}, {DType::String, op[1].extents()}, run, tokenizer_of(op));
}

Value pieces_to_ids(const Op& op) {
  const auto id_of = [](const std::string& piece, const Tokenizer& tokenizer) {
    return tokenizer->id_of(piece);
  };
  return map_strings(op, op[1], id_of, tokenizer_of(op));
}

// TensorFlow Text's kernel ignores nbest_size and alpha, and gives only int32.
Values tokenize_fast(const Op& op) {
  const auto run = [](Inputs in, Workers& workers) {
    const kernels::RaggedPieces pieces =
        kernels::fast_sentence_pieces(in[1], in[0], extras_in(in), workers);
    return Tensors{pieces.ids, kernels::integers_as(DType::I32, pieces.splits)};
  };
  require(op.attr_dtype("out_type", DType::I32) == DType::I32 &&
              op.attr_dtype("Tsplits", DType::I32) == DType::I32,
          "out_type and Tsplits must be int32");
  Values results =
      call_dynamic(op, {op[0], op[1], op[4], op[5], op[6]},
                   {{DType::I64, {Found{0}}}, Type{DType::I32, {op[1].count() + 1}}}, run);
  results[0] = ir::cast(results[0], DType::I32);
  return results;
}

Values detokenize_fast(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    kernels::join_fast_sentence_pieces(in[1], in[2], in[0], out[0], workers);
  };
  return call_validating(op, op.inputs(0, 3), {{DType::String, {greater(op[2].count() - 1, 0)}}},
                         run);
}

}  // namespace

void add_sentencepiece(OpTable& table) {
  table.add("TFText>FastSentencepieceTokenize", tokenize_fast)
      .outputs({{"output_values"}, {"output_splits"}});
  table.add("TFText>FastSentencepieceDetokenize", detokenize_fast);
  table.add("SentencepieceOp", create_tokenizer);
  table.add("SentencepieceTokenizeOp", tokenize).outputs({{"output_values"}, {"output_splits"}});
  table.add("SentencepieceTokenizeWithOffsetsOp", tokenize)
      .outputs({{"output_values"},
                {"output_splits"},
                {"output_offset_starts"},
                {"output_offset_limits"}});
  table.add("SentencepieceDetokenizeOp", detokenize);
  table.add("SentencepieceIdToStringOp", ids_to_pieces);
  table.add("SentencepieceStringToIdOp", pieces_to_ids);
  table.add("SentencepieceVocabSizeOp", [](const Op& op) {
    return ir::integer(op.graph(), DType::I32, tokenizer_of(op)->size());
  });
}

}  // namespace headrace::lower
