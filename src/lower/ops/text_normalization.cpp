// TensorFlow Text's normalisation.

#include "kernels/text/normal_forms.h"
#include "kernels/tokenizers/fast_bert.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using kernels::NormalForm;

NormalForm form_of(const Op& op) {
  const std::string given = op.attr_string("normalization_form");
  const std::array names = {"nfc", "nfkc", "nfd", "nfkd"};
  const auto* found = std::ranges::find(names, lower_case(given));
  require(found != names.end(), "normalization_form is {}, but must be NFC, NFKC, NFD or NFKD",
          in_quotes(given));
  return static_cast<NormalForm>(found - names.begin());
}

Value normalize(const Op& op, NormalForm form) {
  return map_strings(
      op, op[0], [](const std::string& text, NormalForm to) { return normalized(text, to); }, form);
}

// TensorFlow's maps are variants. Ours are strings, which the graph can move about just the same.
Values normalize_with_map(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers, NormalForm form) {
    for_each_string(in[0], workers, [&](const std::string& text, int64_t i) {
      out[0].data<std::string>()[i] = normalized(text, form, out[1].data<std::string>()[i]);
    });
  };
  const Type type = {DType::String, op[0].extents()};
  return call_library(op, {op[0]}, {type, type}, run, form_of(op));
}

Values find_source_offsets(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& /*workers*/) {
    const Shape splits = kernels::read_splits(in[2], in[1].size());
    require(std::ssize(splits) == in[0].size() + 1, "there are {} rows of offsets, but {} maps",
            splits.size() - 1, in[0].size());
    for (int64_t row = 0; row < in[0].size(); ++row) {
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
        out[0].data<int64_t>()[i] =
            kernels::source_offset(in[0].data<std::string>()[row], in[1].data<int64_t>()[i]);
      }
    }
  };
  return call_validating(op, op.inputs(0, 3), {{DType::I64, {op[1].count()}}}, run);
}

Values fast_bert_normalize(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, bool with_offsets) {
    return kernels::fast_bert_normalize(in[0], in[1], with_offsets, workers);
  };
  const Value texts = of_rank(op[0], 1, "input_values");
  return call_dynamic(op, {texts, op[1]},
                      {Type{DType::String, texts.extents()},
                       {DType::I64, {Found{0}}},
                       Type{DType::I64, {texts.count() + 1}}},
                      run, op.attr_bool("get_offsets", false));
}

}  // namespace

void add_text_normalization(OpTable& table) {
  table.add("CaseFoldUTF8", [](const Op& op) { return normalize(op, NormalForm::NfkcCaseFolded); });
  table.add("NormalizeUTF8", [](const Op& op) { return normalize(op, form_of(op)); });
  table.add("NormalizeUTF8WithOffsetsMap", normalize_with_map)
      .outputs({{"output"}, {"offsets_map"}});
  table.add("FindSourceOffsets", find_source_offsets);
  table.add("FastBertNormalize", fast_bert_normalize)
      .outputs({{"output_values"}, {"output_offsets"}, {"output_row_splits"}});
}

}  // namespace headrace::lower
