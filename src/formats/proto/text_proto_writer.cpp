#include <bit>
#include <cstring>

#include "formats/models/graph_def.h"
#include "formats/proto/text_proto.h"
#include "formats/proto/wire.h"

namespace headrace::formats {
namespace {

std::string escaped(std::string_view bytes) {
  std::string text = "\"";
  for (const char c : bytes) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte < 0x20 || byte >= 0x7F) {
      text += '\\';
      for (const int shift : {6, 3, 0}) text += static_cast<char>('0' + (byte >> shift & 7));
    } else {
      if (c == '"' || c == '\\') text += '\\';
      text += c;
    }
  }
  return text + '"';
}

template <class T>
std::vector<std::string> real_texts(Reader& in) {
  std::string raw;
  in.append_fixed(raw, sizeof(T));
  std::vector<std::string> texts;
  for (size_t offset = 0; offset < raw.size(); offset += sizeof(T)) {
    T value;
    std::memcpy(&value, raw.data() + offset, sizeof(T));
    // Readers round a float twice, by way of a double, which the shortest form does not allow for.
    texts.push_back(fmt::format("{}", static_cast<double>(value)));
  }
  return texts;
}

std::vector<std::string> scalar_texts(Reader& in, const FieldSchema& field) {
  if (field.type == Proto::Bytes || field.type == Proto::Content) return {escaped(in.bytes())};
  if (field.type == Proto::Float) return real_texts<float>(in);
  if (field.type == Proto::Double) return real_texts<double>(in);
  std::vector<int64_t> integers;
  in.append_integers(integers);
  std::vector<std::string> texts;
  for (const int64_t value : integers) {
    if (field.type == Proto::Bool) {
      texts.emplace_back(value != 0 ? "true" : "false");
    } else if (field.type == Proto::DataType) {
      texts.push_back(DataType{static_cast<int>(value)}.name());
    } else if (field.name == "uint64_val") {
      texts.push_back(std::to_string(static_cast<uint64_t>(value)));
    } else {
      texts.push_back(std::to_string(value));
    }
  }
  return texts;
}

void append_message(std::string& text, Reader in, Proto type, const std::string& indent) {
  while (in.next()) {
    const FieldSchema* field = find_field(type, in.field());
    if (field == nullptr || field->type == Proto::Ignored) continue;
    if (is_message(field->type)) {
      text += fmt::format("{}{} {{\n", indent, field->name);
      append_message(text, in.message(), field->type, indent + "  ");
      text += indent + "}\n";
      continue;
    }
    for (const std::string& value : scalar_texts(in, *field)) {
      text += fmt::format("{}{}: {}\n", indent, field->name, value);
    }
  }
}

}  // namespace

std::string graph_def_text(std::string_view binary) {
  std::string text;
  append_message(text, Reader(binary), Proto::GraphDef, "");
  return text;
}

}  // namespace headrace::formats
