// Strings to and from numbers, raw bytes, CSV, base64 and serialized tensors.

#include <algorithm>
#include <bit>

#include "base/file.h"
#include "formats/proto/example.h"
#include "kernels/interrupts.h"
#include "kernels/text/number_text.h"
#include "kernels/text/strings.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

// Polls between the parts.
void format_in_parts(const Tensor& numbers, const kernels::NumberFormat& format,
                     const Tensor& texts, Workers& workers) {
  constexpr int64_t kPart = 1 << 14;
  for (int64_t first = 0; first < numbers.size(); first += kPart) {
    workers.poll();
    const int64_t count = std::min(kPart, numbers.size() - first);
    format_elements(kernels::elements_at(numbers, first, count), format,
                    kernels::elements_at(texts, first, count));
  }
}

Value as_string(const Op& op) {
  const std::string flag = op.attr_string("fill", "");
  const int64_t width = op.attr_int("width", -1);
  const int64_t precision = op.attr_int("precision", -1);
  const bool scientific = op.attr_bool("scientific", false);
  const bool shortest = op.attr_bool("shortest", false);
  constexpr int64_t kWidest = 1 << 16;
  require(width <= kWidest && precision <= kWidest, "width and precision must be at most {}",
          kWidest);
  require(flag.empty() || (flag.size() == 1 && flag.find_first_of(" +-0#") == 0),
          "fill must be empty, or one character of \" +-0#\"");
  require(!scientific || !shortest, "scientific and shortest are exclusive");
  require(is_float(op[0].dtype()) || is_complex(op[0].dtype()) ||
              (!scientific && !shortest && precision < 0),
          "scientific, shortest and precision do not apply to {}", op[0].dtype());
  const kernels::NumberFormat format = {flag[0], static_cast<int>(std::max<int64_t>(width, 0)),
                                        static_cast<int>(std::max<int64_t>(precision, -1)),
                                        scientific ? 'e'
                                        : shortest ? 'g'
                                                   : 'f'};
  return call_for(op, {op[0]}, {DType::String, op[0].shape()},
                  [format](Inputs in, Outputs out, Workers& workers) {
                    format_in_parts(in[0], format, out[0], workers);
                  });
}

Value string_format(const Op& op) {
  const std::string text = op.attr_string("template", "%s");
  const std::string placeholder = op.attr_string("placeholder", "%s");
  require(!placeholder.empty(), "the placeholder is empty");
  const kernels::Tokens tokens = kernels::split_at(text, placeholder, -1);
  require(std::ssize(tokens) == op.num_inputs() + 1, "the template has {} places for {} inputs",
          tokens.size() - 1, op.num_inputs());
  const auto run = [pieces = kernels::Strings(tokens.begin(), tokens.end()),
                    edge = op.attr_int("summarize", 3)](Inputs in, Outputs out, Workers&) {
    std::string& result = *out[0].data<std::string>() = pieces[0];
    for (size_t i = 0; i < in.size(); ++i)
      result += kernels::summarize(in[i], edge) + pieces[i + 1];
  };
  return call_for(op, op.inputs(), {DType::String, {}}, run);
}

// Each string of `texts`, cut or padded with zeros to `length` bytes, as a row of `numbers`.
void copy_raw(const Tensor& texts, int64_t length, bool little_endian, const Tensor& numbers) {
  auto* first = static_cast<char*>(numbers.raw());
  std::fill_n(first, numbers.bytes(), 0);
  for (int64_t i = 0; i < texts.size(); ++i) {
    texts.data<std::string>()[i].copy(first + i * length, length);
  }
  if (numbers.dtype() == DType::Bool) {
    std::transform(first, first + numbers.size(), first, [](char byte) { return byte != 0; });
  }
  if (little_endian == (std::endian::native == std::endian::little)) return;
  const size_t width = size_of(numbers.dtype()) / (is_complex(numbers.dtype()) ? 2 : 1);
  for (size_t at = 0; at < numbers.bytes(); at += width)
    std::reverse(first + at, first + at + width);
}

Type raw_type(const Shape& texts, int64_t length, DType dtype) {
  require(is_plain(dtype), "bytes cannot be decoded to {}", dtype);
  const auto width = static_cast<int64_t>(size_of(dtype));
  require(length % width == 0, "{} bytes are not a whole number of {} values", length, dtype);
  return {dtype, joined(texts, Shape{length / width})};
}

Values decode_raw(const Op& op) {
  const DType dtype = op.attr_dtype("out_type");
  const bool little_endian = op.attr_bool("little_endian", true);
  return op.between_stages({op[0]}, [=](Inputs in, Workers&) {
    const auto texts = in[0].values<std::string>();
    const int64_t length = texts.empty() ? 0 : std::ssize(texts[0]);
    for (const std::string& text : texts) {
      require(std::ssize(text) == length, "the strings must have one length, but have {} and {}",
              length, text.size());
    }
    const Tensor numbers =
        Tensor::empty(dtype, raw_type(in[0].shape(), length, dtype).shape.fixed());
    copy_raw(in[0], length, little_endian, numbers);
    return Tensors{numbers};
  });
}

Value decode_padded_raw(const Op& op) {
  const int64_t length = op.integer(1);
  require(length > 0, "fixed_length must be positive, but is {}", length);
  const bool little_endian = op.attr_bool("little_endian", true);
  return call_for(
      op, {op[0]}, raw_type(op[0].shape(), length, op.attr_dtype("out_type")),
      [=](Inputs in, Outputs out, Workers&) { copy_raw(in[0], length, little_endian, out[0]); });
}

struct CsvLayout {
  char delimiter;
  bool quotes;
  std::string missing;
  Shape columns;  // Empty for all of them.
};

void read_csv_record(const CsvLayout& layout, Inputs in, int64_t record, Outputs out) {
  const bool all = layout.columns.empty();
  const size_t needed = all ? out.size() : static_cast<size_t>(layout.columns.back()) + 1;
  const kernels::Strings fields = kernels::split_csv(
      in[0].data<std::string>()[record], layout.delimiter, layout.quotes, all ? SIZE_MAX : needed);
  require(fields.size() == needed, "expected {} fields, got {}", needed, fields.size());
  for (size_t i = 0; i < out.size(); ++i) {
    const std::string& field = fields[all ? i : layout.columns[i]];
    if (field.empty() || field == layout.missing) {
      require(in[i + 1].size() == 1, "field {} is missing, and has no default", i);
      copy_elements(out[i], record, in[i + 1], 0, 1);
    } else {
      kernels::parse_element(field, out[i], record);
    }
  }
}

Values decode_csv(const Op& op) {
  const std::string delimiter = op.attr_string("field_delim", ",");
  require(delimiter.size() == 1, "field_delim must be one byte");
  const CsvLayout layout = {delimiter[0], op.attr_bool("use_quote_delim", true),
                            op.attr_string("na_value", ""), op.attr_ints("select_cols")};
  std::vector<Type> types;
  for (Value otherwise : op.inputs(1)) {
    require(otherwise.size() <= 1, "a default has {} values", otherwise.size());
    types.push_back({otherwise.dtype(), op[0].shape()});
  }
  const Shape& columns = layout.columns;
  require(columns.empty() || (columns.size() == types.size() && columns[0] >= 0 &&
                              std::is_sorted(columns.begin(), columns.end())),
          "select_cols must list {} columns in order, but is {}", types.size(), columns);
  return call_library(op, op.inputs(), types, [layout](Inputs in, Outputs out, Workers& workers) {
    kernels::Pacer pacer(workers);
    for (int64_t record = 0; record < in[0].size(); ++record) {
      pacer.advance(std::ssize(out));
      try {
        read_csv_record(layout, in, record, out);
      } catch (const Error& error) {
        fail("record {}: {}", record, error.what());
      }
    }
  });
}

Value decode_compressed(const Op& op) {
  const int kind = attr_choice(op, "compression_type", {"", "ZLIB", "GZIP"}, "");
  if (kind == 0) return op[0];
  return map_strings(
      op, op[0], [kind](const std::string& bytes) { return kernels::inflate(bytes, kind == 2); });
}

Values parse_tensor(const Op& op) {
  return op.between_stages({op[0]}, [dtype = op.attr_dtype("out_type")](Inputs in, Workers&) {
    const Tensor tensor = formats::parse_tensor(kernels::single_string(in[0], "serialized"));
    require(tensor.dtype() == dtype, "the tensor holds {}, but {} is expected", tensor.dtype(),
            dtype);
    return Tensors{tensor};
  });
}

Value serialize_tensor(const Op& op) {
  return call_for(op, {op[0]}, {DType::String, {}}, [](Inputs in, Outputs out, Workers&) {
    *out[0].data<std::string>() = formats::serialize_tensor(in[0]);
  });
}

// An effect, so that each call reads the file as it is then.
Values read_whole_file(const Op& op) {
  const auto run = [resolve = op.path_resolver()](Inputs in, Outputs out, Workers&) {
    *out[0].data<std::string>() = read_file(resolve(kernels::single_string(in[0], "filename")));
  };
  return ir::call(op.graph(), {routine_of(op, run), {{DType::String, {}}}}, {op[0]},
                  /*effect=*/true);
}

}  // namespace

void add_encodings(OpTable& table) {
  table.add("AsString", as_string);
  table.add("StringFormat", string_format);
  table.add("StringToNumber", [](const Op& op) {
    return map_strings(op, op[0], op.attr_dtype("out_type", DType::F32), kernels::parse_element);
  });
  table.add("DecodeRaw", decode_raw);
  table.add("DecodePaddedRaw", decode_padded_raw);
  table.add("DecodeCSV", decode_csv).outputs({{"output", "OUT_TYPE"}});
  table.add("DecodeBase64",
            [](const Op& op) { return map_strings(op, op[0], kernels::decode_base64); });
  table.add("EncodeBase64", [](const Op& op) {
    return map_strings(op, op[0], [pad = op.attr_bool("pad", false)](const std::string& bytes) {
      return kernels::encode_base64(bytes, pad);
    });
  });
  table.add("DecodeCompressed", decode_compressed);
  table.add("ParseTensor", parse_tensor);
  table.add("SerializeTensor", serialize_tensor);
  table.add("ReadFile", read_whole_file).stateful();
}

}  // namespace headrace::lower
