// Strings to and from numbers, raw bytes, CSV, base64 and serialized tensors.

#include <algorithm>
#include <bit>

#include "base/file.h"
#include "formats/proto/example.h"
#include "kernels/interrupts.h"
#include "kernels/text/number_text.h"
#include "kernels/text/strings.h"
#include "lower/compose/library.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

// Polls between the parts.
void format_in_parts(Inputs in, Outputs out, Workers& workers,
                     const kernels::NumberFormat& format) {
  const Tensor& numbers = in[0];
  const Tensor& texts = out[0];
  constexpr int64_t kPart = 1 << 12;
  workers.parallel_for(numbers.size(), 200, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kPart) {
      workers.poll();
      const int64_t count = std::min(kPart, end - first);
      format_elements(kernels::elements_at(numbers, first, count), format,
                      kernels::elements_at(texts, first, count));
    }
  });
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
  return call_for(op, {op[0]}, {DType::String, op[0].extents()}, format_in_parts, format);
}

Value string_format(const Op& op) {
  const std::string text = op.attr_string("template", "%s");
  const std::string placeholder = op.attr_string("placeholder", "%s");
  require(!placeholder.empty(), "the placeholder is empty");
  const kernels::Tokens tokens = kernels::split_at(text, placeholder, -1);
  require(std::ssize(tokens) == op.num_inputs() + 1, "the template has {} places for {} inputs",
          tokens.size() - 1, op.num_inputs());
  const auto run = [](Inputs in, Outputs out, Workers&, const kernels::Strings& pieces,
                      int64_t edge) {
    std::string& result = *out[0].data<std::string>() = pieces[0];
    for (size_t i = 0; i < in.size(); ++i)
      result += kernels::summarize(in[i], edge) + pieces[i + 1];
  };
  return call_for(op, op.inputs(), {DType::String, {}}, run,
                  kernels::Strings(tokens.begin(), tokens.end()), op.attr_int("summarize", 3));
}

// Each string of `texts`, cut or padded with zeros to `length` bytes, as a row of `numbers`.
void copy_raw(const Tensor& texts, int64_t length, bool little_endian, const Tensor& numbers,
              Workers& workers) {
  const std::string* strings = texts.data<std::string>();
  const size_t width = size_of(numbers.dtype()) / (is_complex(numbers.dtype()) ? 2 : 1);
  const bool swaps = width > 1 && little_endian != (std::endian::native == std::endian::little);
  workers.parallel_for(texts.size(), 10 + length / 4.0, [&](int64_t begin, int64_t end) {
    char* first = static_cast<char*>(numbers.raw()) + begin * length;
    char* last = first + (end - begin) * length;
    std::fill(first, last, 0);
    for (int64_t i = begin; i < end; ++i) {
      std::copy_n(strings[i].data(), std::min(std::ssize(strings[i]), length),
                  first + (i - begin) * length);
    }
    if (numbers.dtype() == DType::Bool)
      std::transform(first, last, first, [](char byte) { return byte != 0; });
    for (char* at = first; swaps && at < last; at += width) std::reverse(at, at + width);
  });
}

// How many values of `dtype` there are in `length` bytes.
int64_t raw_count(int64_t length, DType dtype) {
  require(is_plain(dtype), "bytes cannot be decoded to {}", dtype);
  const auto width = static_cast<int64_t>(size_of(dtype));
  require(length % width == 0, "{} bytes are not a whole number of {} values", length, dtype);
  return length / width;
}

Values decode_raw(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, DType dtype, bool little_endian) {
    const auto texts = in[0].values<std::string>();
    const int64_t length = texts.empty() ? 0 : std::ssize(texts[0]);
    for (const std::string& text : texts) {
      if (std::ssize(text) != length)
        fail("the strings must have one length, but have {} and {}", length, text.size());
    }
    const Tensor numbers =
        Tensor::empty(dtype, joined(in[0].shape(), Shape{raw_count(length, dtype)}));
    copy_raw(in[0], length, little_endian, numbers, workers);
    return Tensors{numbers};
  };
  FoundType type = Type{op.attr_dtype("out_type"), op[0].extents()};
  type.shape.emplace_back(Found{0});
  return call_dynamic(op, {op[0]}, {type}, run, type.dtype, op.attr_bool("little_endian", true));
}

Value decode_padded_raw(const Op& op) {
  const int64_t length = op.integer(1);
  require(length > 0, "fixed_length must be positive, but is {}", length);
  const DType dtype = op.attr_dtype("out_type");
  const auto run = [](Inputs in, Outputs out, Workers& workers, int64_t bytes, bool little_endian) {
    copy_raw(in[0], bytes, little_endian, out[0], workers);
  };
  return call_for(op, {op[0]}, {dtype, joined(op[0].extents(), Extents{raw_count(length, dtype)})},
                  run, length, op.attr_bool("little_endian", true));
}

struct CsvLayout {
  char delimiter;
  bool quotes;
  std::string missing;
  Shape columns;  // Empty for all of them.
  bool operator==(const CsvLayout&) const = default;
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
    require(otherwise.count() <= 1, "a default has {} values", otherwise.count());
    types.push_back({otherwise.dtype(), op[0].extents()});
  }
  const Shape& columns = layout.columns;
  require(columns.empty() || (columns.size() == types.size() && columns[0] >= 0 &&
                              std::is_sorted(columns.begin(), columns.end())),
          "select_cols must list {} columns in order, but is {}", types.size(), columns);
  const auto run = [](Inputs in, Outputs out, Workers& workers, const CsvLayout& fields) {
    for_each_string(in[0], workers, [&](const std::string& /*line*/, int64_t record) {
      try {
        read_csv_record(fields, in, record, out);
      } catch (const Error& error) {
        fail("record {}: {}", record, error.what());
      }
    });
  };
  return call_library(op, op.inputs(), types, run, layout);
}

Value decode_compressed(const Op& op) {
  const int kind = attr_choice(op, "compression_type", {"", "ZLIB", "GZIP"}, "");
  if (kind == 0) return op[0];
  return map_strings(op, op[0], kernels::inflate, kind == 2);
}

Value string_to_number(const Op& op) {
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    for_each_string(in[0], workers, [&](const std::string& text, int64_t i) {
      kernels::parse_element(text, out[0], i);
    });
  };
  return call_for(op, {op[0]}, {op.attr_dtype("out_type", DType::F32), op[0].extents()}, run);
}

// The bytes decide the rank.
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
  const auto run = [](Inputs in, Outputs out, Workers&, Resources* resources) {
    *out[0].data<std::string>() =
        read_file(resources->readable_path(kernels::single_string(in[0], "filename")));
  };
  return ir::call(op.graph(), {routine_of(op, run, &op.site().resources()), {{DType::String, {}}}},
                  {op[0]},
                  /*effect=*/true);
}

}  // namespace

void add_encodings(OpTable& table) {
  table.add("AsString", as_string);
  table.add("StringFormat", string_format);
  table.add("StringToNumber", string_to_number);
  table.add("DecodeRaw", decode_raw);
  table.add("DecodePaddedRaw", decode_padded_raw);
  table.add("DecodeCSV", decode_csv).outputs({{"output", "OUT_TYPE"}});
  table.add("DecodeBase64",
            [](const Op& op) { return map_strings(op, op[0], kernels::decode_base64); });
  table.add("EncodeBase64", [](const Op& op) {
    return map_strings(op, op[0], kernels::encode_base64, op.attr_bool("pad", false));
  });
  table.add("DecodeCompressed", decode_compressed);
  table.add("ParseTensor", parse_tensor);
  table.add("SerializeTensor", serialize_tensor);
  table.add("ReadFile", read_whole_file).stateful();
}

}  // namespace headrace::lower
