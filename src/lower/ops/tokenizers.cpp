// TensorFlow Text's tokenisers for words and wordpieces, and the trimmer that follows them.

#include <numeric>

#include "kernels/tokenizers/fast_bert.h"
#include "kernels/tokenizers/trimming.h"
#include "kernels/tokenizers/wordpiece.h"
#include "kernels/tokenizers/words.h"
#include "lower/compose/library.h"
#include "lower/compose/tables.h"

namespace headrace::lower {
namespace {

using kernels::RaggedPieces;

/// A vector with an element for each token.
FoundType per_token(DType dtype) { return {dtype, {Found{0}}}; }
Type splits_for(Value texts) { return {DType::I64, {texts.count() + 1}}; }

Values split_at_spaces(const Op& op) {
  const auto run = [](Inputs in, Workers& workers) {
    const RaggedPieces words =
        kernels::split_at_spaces(in[0], kernels::single_string(in[1], "input_config"), workers);
    return Tensors{words.texts, Tensor::of(words.splits), words.begins, words.ends};
  };
  Values results = call_dynamic(
      op, {of_rank(op[0], 1, "input_values"), op[1]},
      {per_token(DType::String), splits_for(op[0]), per_token(DType::I64), per_token(DType::I64)},
      run);
  for (int offsets : {2, 3}) results[offsets] = ir::cast(results[offsets], DType::I32);
  return results;
}

Values split_code_points(const Op& op) {
  const auto run = [](Inputs in, Workers& workers) {
    return kernels::split_code_points(in[0], in[1], workers);
  };
  const Value splits = of_rank(op[1], 1, "input_splits");
  return call_dynamic(op, {op[0], splits},
                      {{DType::I32, {Found{1}}},
                       {splits.dtype(), {Found{2, 1}}},
                       per_token(DType::I64),
                       per_token(DType::I64),
                       splits.type()},
                      run);
}

Values split_at_matches(const Op& op) {
  using SharedRegex = std::shared_ptr<const kernels::Regex>;
  const auto run = [](Inputs in, Workers& workers, const SharedRegex& delimiter,
                      const SharedRegex& kept) {
    const RaggedPieces words = kernels::split_at_matches(in[0], *delimiter, kept.get(), workers);
    return Tensors{words.texts, words.begins, words.ends, Tensor::of(words.splits)};
  };
  const std::string delimiter = kernels::single_string(op.constant(op[1]), "delim_regex_pattern");
  const std::string kept = kernels::single_string(op.constant(op[2]), "keep_delim_regex_pattern");
  return call_dynamic(
      op, {op[0]},
      {per_token(DType::String), per_token(DType::I64), per_token(DType::I64), splits_for(op[0])},
      run, kernels::compile_regex(delimiter),
      kept.empty() ? nullptr : kernels::compile_regex(kept));
}

Values wordpieces(const Op& op) {
  const kernels::WordpieceOptions chosen = {
      .suffix_mark = op.attr_string("suffix_indicator"),
      .most_word_bytes = std::min<int64_t>(op.attr_int("max_bytes_per_word"), INT32_MAX),
      .most_piece_characters = op.attr_int("max_chars_per_token", 0),
      .uses_unknown = op.attr_bool("use_unknown_token"),
      .unknown = op.attr_string("unknown_token"),
      .splits_unknown = op.attr_bool("split_unknown_characters", false)};
  const auto run = [](Inputs in, Workers& workers, const Table& vocabulary,
                      const kernels::WordpieceOptions& options) {
    const RaggedPieces pieces = kernels::wordpieces(in[0], *vocabulary, options, workers);
    return Tensors{pieces.texts, Tensor::of(pieces.splits), pieces.begins, pieces.ends};
  };
  // It is an effect, as every reading of a table is.
  Values results = op.dynamic(
      {op[0]},
      {per_token(DType::String), splits_for(op[0]), per_token(DType::I64), per_token(DType::I64)},
      routine_of(op, run, table_at(op, 1), chosen), /*effect=*/true);
  if (attr_choice(op, "output_row_partition_type", {"row_lengths", "row_splits"}, "row_lengths") ==
      0) {
    const Extent rows = op[0].count();
    results[1] = ir::slice_axis(results[1], 0, 1, rows) - ir::slice_axis(results[1], 0, 0, rows);
  }
  return results;
}

Values fast_wordpieces(const Op& op) {
  const auto run = [](Inputs in, Workers& workers) {
    const RaggedPieces pieces = kernels::fast_wordpieces(in[0], in[1], workers);
    return Tensors{pieces.texts, pieces.ids, Tensor::of(pieces.splits), pieces.begins, pieces.ends};
  };
  return call_dynamic(op, {of_rank(op[0], 1, "input_values"), op[1]},
                      {per_token(DType::String), per_token(DType::I64), splits_for(op[0]),
                       per_token(DType::I64), per_token(DType::I64)},
                      run);
}

Values join_fast_wordpieces(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    kernels::join_fast_wordpieces(in[0], in[1], in[2], out[0], workers);
  };
  return call_validating(op, op.inputs(0, 3), {{DType::String, {greater(op[1].count() - 1, 0)}}},
                         run);
}

/// The inputs of a trimmer: the room in a row, each segment's values, and then each one's splits.
struct Trimming {
  explicit Trimming(Inputs in) : values(in.subspan(1, in.size() / 2)) {
    for (size_t i = 0; i < values.size(); ++i)
      splits.push_back(kernels::read_splits(in[1 + values.size() + i], values[i].size()));
    kept =
        kernels::round_robin_lengths(splits, kernels::single_integer(in[0], "max_sequence_length"));
  }

  Inputs values;
  std::vector<Shape> splits;
  std::vector<Shape> kept;
};

int segment_count(const Op& op) {
  require(op.num_inputs() >= 3 && op.num_inputs() % 2 == 1,
          "expected a length, and values and splits for each segment");
  return op.num_inputs() / 2;
}

Tensors trim_segments(Inputs in, Workers& /*workers*/) {
  const Trimming trimming(in);
  const size_t count = trimming.values.size();
  Tensors results(2 * count);
  for (size_t i = 0; i < count; ++i) {
    const Shape& kept = trimming.kept[i];
    Shape splits(kept.size() + 1);
    std::partial_sum(kept.begin(), kept.end(), splits.begin() + 1);
    results[i] = Tensor::empty(trimming.values[i].dtype(), {splits.back()});
    for (size_t row = 0; row < kept.size(); ++row)
      copy_elements(results[i], splits[row], trimming.values[i], trimming.splits[i][row],
                    kept[row]);
    results[count + i] = kernels::integers_as(in[1 + count + i].dtype(), splits);
  }
  return results;
}

Values trim(const Op& op) {
  const int count = segment_count(op);
  std::vector<FoundType> types;
  types.reserve(op.num_inputs());
  for (int i = 0; i < count; ++i) types.push_back({op[1 + i].dtype(), {Found{i}}});
  for (Value splits : op.inputs(1 + count)) types.emplace_back(splits.type());
  return call_dynamic(op, op.inputs(), types, trim_segments);
}

Values trimming_masks(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& /*workers*/) {
    const Trimming trimming(in);
    for (size_t i = 0; i < out.size(); ++i) {
      std::ranges::fill(out[i].values<bool>(), false);
      for (size_t row = 0; row < trimming.kept[i].size(); ++row)
        std::fill_n(out[i].data<bool>() + trimming.splits[i][row], trimming.kept[i][row], true);
    }
  };
  std::vector<Type> types;
  for (Value values : op.inputs(1, 1 + segment_count(op)))
    types.push_back({DType::Bool, {values.count()}});
  return call_validating(op, op.inputs(), types, run);
}

}  // namespace

void add_tokenizers(OpTable& table) {
  table.add("TFText>WhitespaceTokenizeWithOffsetsV2", split_at_spaces)
      .outputs({{"output_tokens"},
                {"output_row_splits"},
                {"output_start_offsets"},
                {"output_end_offsets"}});
  table.add("WhitespaceTokenizeWithOffsets", split_code_points)
      .outputs({{"output_values"},
                {"output_values_inner_splits"},
                {"output_offset_starts"},
                {"output_offset_limits"},
                {"output_outer_splits"}});
  table.add("RegexSplitWithOffsets", split_at_matches)
      .outputs({{"tokens"}, {"begin_offsets"}, {"end_offsets"}, {"row_splits"}});
  table.add("WordpieceTokenizeWithOffsets", wordpieces)
      .stateful()
      .outputs({{"output_values"}, {"output_row_lengths"}, {"start_values"}, {"limit_values"}});
  table.add("FastWordpieceTokenizeWithOffsets", fast_wordpieces)
      .outputs({{"output_subwords"},
                {"output_ids"},
                {"output_row_splits"},
                {"start_values"},
                {"end_values"}});
  table.add("TFText>FastWordpieceDetokenize", join_fast_wordpieces);
  table.add("TFText>RoundRobinTrim", trim).outputs({{"values", "N"}, {"row_splits", "N"}});
  table.add("TFText>RoundRobinGenerateMasks", trimming_masks).outputs({{"masks", "N"}});
}

}  // namespace headrace::lower
