// Text to and from code points.

#include "kernels/text/unicode.h"

#include "kernels/interrupts.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using kernels::Replacement;

Replacement replacement_of(const Op& op) {
  const int policy = attr_choice(op, "errors", {"replace", "ignore", "strict"}, "replace");
  const int64_t character = op.attr_int("replacement_char", 0xFFFD);
  require(character >= 0 && character <= 0x10FFFF, "replacement_char {} is not a code point",
          character);
  return {static_cast<Replacement::Policy>(policy), static_cast<int32_t>(character),
          op.attr_bool("replace_control_characters", false)};
}

kernels::Encoding output_encoding(const Op& op) {
  return static_cast<kernels::Encoding>(
      attr_choice(op, "output_encoding", {"UTF-8", "UTF-16-BE", "UTF-32-BE"}));
}

Values unicode_decode(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, const std::string& encoding,
                      Replacement replacement, DType split_type, bool with_offsets) {
    kernels::TextDecoder decoder(encoding, replacement);
    Shape splits = {0};
    std::vector<int32_t> characters;
    Shape offsets;
    kernels::Pacer pacer(workers);
    for (const std::string& text : in[0].values<std::string>()) {
      pacer.advance(1 + std::ssize(text));
      decoder.decode(text, [&](int32_t character, int64_t offset) {
        characters.push_back(character);
        offsets.push_back(offset);
      });
      splits.push_back(std::ssize(characters));
    }
    Tensors results = {kernels::integers_as(split_type, splits), Tensor::of(characters)};
    if (with_offsets) results.push_back(Tensor::of(offsets));
    return results;
  };
  const DType splits_as = op.attr_dtype("Tsplits", DType::I64);
  const bool gives_offsets = op.node().op == "UnicodeDecodeWithOffsets";
  std::vector<FoundType> types = {Type{splits_as, {op[0].count() + 1}}, {DType::I32, {Found{0}}}};
  if (gives_offsets) types.push_back({DType::I64, {Found{0}}});
  return call_dynamic(op, {op[0]}, types, run, op.attr_string("input_encoding"), replacement_of(op),
                      splits_as, gives_offsets);
}

Value unicode_encode(const Op& op) {
  const Type type = {DType::String, {greater(of_rank(op[1], 1, "input_splits").count() - 1, 0)}};
  constexpr int kTensorFlow220 = 2288;
  const auto run = [](Inputs in, Outputs out, Workers& workers, Replacement replacement,
                      kernels::Encoding encoding, bool is_old) {
    const Shape splits = kernels::read_splits(in[1], in[0].size());
    kernels::Pacer pacer(workers);
    for (int64_t row = 0; row < out[0].size(); ++row) {
      pacer.advance(1 + splits[row + 1] - splits[row]);
      std::string text;
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
        append_character(text, checked_character(in[0].data<int32_t>()[i], replacement, is_old),
                         encoding);
      }
      out[0].data<std::string>()[row] = std::move(text);
    }
  };
  return call_validating(op, {of_rank(op[0], 1, "input_values"), op[1]}, {type}, run,
                         replacement_of(op), output_encoding(op),
                         op.producer() < kTensorFlow220)[0];
}

Value unicode_transcode(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers, const std::string& from,
                      kernels::Encoding to, Replacement replacement) {
    kernels::TextDecoder decoder(from, replacement);
    kernels::Pacer pacer(workers);
    for (int64_t i = 0; i < out[0].size(); ++i) {
      pacer.advance(1 + std::ssize(in[0].data<std::string>()[i]));
      std::string text;
      decoder.decode(in[0].data<std::string>()[i],
                     [&](int32_t character, int64_t) { append_character(text, character, to); });
      out[0].data<std::string>()[i] = std::move(text);
    }
  };
  return call_for(op, {op[0]}, op[0].type(), run, op.attr_string("input_encoding"),
                  output_encoding(op), replacement_of(op));
}

Value unicode_script(const Op& op) {
  return call_for(op, {op[0]}, op[0].type(), [](Inputs in, Outputs out, Workers& workers) {
    const auto* characters = in[0].data<int32_t>();
    auto* scripts = out[0].data<int32_t>();
    workers.parallel_for(in[0].size(), 20, [&](int64_t begin, int64_t end) {
      std::transform(characters + begin, characters + end, scripts + begin, kernels::script_of);
    });
  });
}

}  // namespace

void add_unicode(OpTable& table) {
  table.add("UnicodeDecode", unicode_decode).outputs({{"row_splits"}, {"char_values"}});
  table.add("UnicodeDecodeWithOffsets", unicode_decode)
      .outputs({{"row_splits"}, {"char_values"}, {"char_to_byte_starts"}});
  table.add("UnicodeEncode", unicode_encode);
  table.add("UnicodeScript", unicode_script);
  table.add("UnicodeTranscode", unicode_transcode);
}

}  // namespace headrace::lower
