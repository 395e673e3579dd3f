#include "c/ops/signature.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <map>
#include <mutex>

#include "base/text.h"
#include "c/ops/attr_values.h"
#include "formats/proto/messages.h"

namespace headrace::c {
namespace {

using formats::AttrValue;
using formats::Reader;
using formats::Writer;

const char* const kTable =
#include "c/ops/signatures.txt.inc"
    ;

// In the order of TF_AttrType.
constexpr auto kKinds = std::to_array<std::string_view>(
    {"string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func"});

TF_AttrType kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kKinds, name);
  require(found != kKinds.end(), "{} is not a kind of attribute", in_quotes(name));
  return static_cast<TF_AttrType>(found - kKinds.begin());
}

std::vector<std::string> items(std::string_view text, char separator) {
  return text.empty() ? std::vector<std::string>() : split_text(text, separator);
}

formats::DataType type_named(std::string name) {
  for (char& letter : name) letter = letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter;
  return formats::DataType::named("DT_" + name).value();
}

std::string unquoted(const std::string& text) {
  std::string result;
  for (size_t i = 1; i < text.size(); i += text[i] == '%' ? 3 : 1)
    result +=
        text[i] == '%' ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
  return result;
}

formats::PartialShape shape_in(const std::string& text) {
  if (text == "?") return std::nullopt;
  Shape shape;
  for (const std::string& extent : items(text.substr(1), ';')) shape.push_back(std::stoll(extent));
  return shape;
}

// Unlike strtof, this does not depend on the program's locale.
float float_in(const std::string& text) {
  float value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

AttrValue values_in(std::string_view text, TF_AttrType kind, bool is_list) {
  AttrValue value{.is_list = is_list};
  for (const std::string& item : items(text, ',')) {
    switch (kind) {
      case TF_ATTR_STRING: value.strings.push_back(unquoted(item)); break;
      case TF_ATTR_INT: value.ints.push_back(std::stoll(item)); break;
      case TF_ATTR_FLOAT: value.floats.push_back(float_in(item)); break;
      case TF_ATTR_BOOL: value.bools.push_back(item == "1"); break;
      case TF_ATTR_TYPE: value.types.push_back(type_named(item)); break;
      case TF_ATTR_SHAPE: value.shapes.push_back(shape_in(item)); break;
      case TF_ATTR_TENSOR:
        value.tensors.push_back(formats::read_tensor(Reader(unquoted(item))));
        break;
      default: value.functions.push_back({unquoted(item)});
    }
  }
  return value;
}

Argument argument_in(std::string_view text) {
  const std::vector<std::string> parts = split_text(text, ':');
  Argument argument{{.name = parts[0]}};
  for (const std::string& part : std::span(parts).subspan(1)) {
    switch (part[0]) {
      case '$': argument.type_attr = part.substr(1); break;
      case '*': argument.type_list_attr = part.substr(1); break;
      case '#': argument.number_attr = part.substr(1); break;
      case '&': argument.is_reference = true; break;
      default: argument.type = type_named(part);
    }
  }
  return argument;
}

Attribute attribute_in(std::string_view text) {
  const std::vector<std::string> parts = split_text(text, ':');
  Attribute attr{.name = parts[0],
                 .kind = kind_named(parts[1].substr(0, parts[1].find('*'))),
                 .is_list = parts[1].ends_with('*')};
  for (const std::string& part : std::span(parts).subspan(2)) {
    if (part[0] == '=') attr.default_value = values_in(part.substr(1), attr.kind, attr.is_list);
    if (part[0] == '>') attr.minimum = std::stoll(part.substr(1));
    if (part[0] == '~') attr.allowed = values_in(part.substr(1), attr.kind, /*is_list=*/true);
  }
  return attr;
}

Signature signature_in(std::string_view line) {
  const std::vector<std::string> parts = split_text(line, '|');
  const std::vector<std::string> head = split_text(parts[0], ' ');
  Signature signature{.name = head[0], .is_stateful = head.size() > 1};
  for (const std::string& text : items(parts[1], ' '))
    signature.inputs.push_back(argument_in(text));
  for (const std::string& text : items(parts[2], ' '))
    signature.outputs.push_back(argument_in(text));
  for (const std::string& text : items(parts[3], ' '))
    signature.attrs.push_back(attribute_in(text));
  return signature;
}

/// A line is parsed when its op is first asked for.
struct Entry {
  std::string_view line;
  std::once_flag is_parsed;
  Signature signature;
};

// It is never destroyed, since a program may delete its graphs as it exits.
std::map<std::string_view, Entry>& entries() {
  static auto* const all = [] {
    auto* found = new std::map<std::string_view, Entry>;
    for (std::string_view rest = kTable; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(line.size() + 1);
      (*found)[line.substr(0, line.find_first_of(" |"))].line = line;
    }
    return found;
  }();
  return *all;
}

Argument read_argument(Reader in) {
  Argument argument;
  while (in.next()) {
    switch (in.field()) {
      case 1: argument.name = in.string(); break;
      case 3: argument.type = {in.small_integer()}; break;
      case 4: argument.type_attr = in.string(); break;
      case 5: argument.number_attr = in.string(); break;
      case 6: argument.type_list_attr = in.string(); break;
      case 16: argument.is_reference = in.integer() != 0; break;
      default: break;
    }
  }
  return argument;
}

Attribute read_attribute(Reader in) {
  Attribute attr;
  while (in.next()) {
    if (in.field() == 1) attr.name = in.string();
    if (in.field() == 3) attr.default_value = parse_attr(in.bytes());
    if (in.field() != 2) continue;
    const std::string_view kind = in.bytes();
    attr.is_list = kind.starts_with("list(");
    attr.kind = kind_named(attr.is_list ? kind.substr(5, kind.size() - 6) : kind);
  }
  return attr;
}

Writer argument_message(const Argument& argument) {
  Writer out;
  out.add_text(1, argument.name);
  if (argument.type.code != 0) out.add_integer(3, argument.type.code);
  out.add_text(4, argument.type_attr);
  out.add_text(5, argument.number_attr);
  out.add_text(6, argument.type_list_attr);
  if (argument.is_reference) out.add_integer(16, 1);
  return out;
}

Writer attribute_message(const Attribute& attr) {
  Writer out;
  out.add_text(1, attr.name);
  out.add_text(2, kind_name(attr.kind, attr.is_list));
  if (attr.default_value) out.add_bytes(3, serialize(*attr.default_value));
  if (attr.minimum) out.add_integer(5, 1);
  if (attr.minimum.value_or(0) != 0) out.add_integer(6, *attr.minimum);
  if (attr.allowed) out.add_bytes(7, serialize(*attr.allowed));
  return out;
}

}  // namespace

const Attribute* Signature::find_attr(std::string_view attr) const {
  const auto found = std::ranges::find(attrs, attr, &Attribute::name);
  return found == attrs.end() ? nullptr : &*found;
}

const Signature* find_signature(std::string_view op) {
  const auto found = entries().find(op);
  if (found == entries().end()) return nullptr;
  Entry& entry = found->second;
  std::call_once(entry.is_parsed, [&] { entry.signature = signature_in(entry.line); });
  return &entry.signature;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  names.reserve(entries().size());
  for (const auto& entry : entries()) names.emplace_back(entry.first);
  return names;
}

Signature parse_signature(std::string_view bytes) {
  Signature signature;
  for (Reader in(bytes); in.next();) {
    switch (in.field()) {
      case 1: signature.name = in.string(); break;
      case 2: signature.inputs.push_back(read_argument(in.message())); break;
      case 3: signature.outputs.push_back(read_argument(in.message())); break;
      case 4: signature.attrs.push_back(read_attribute(in.message())); break;
      case 17: signature.is_stateful = in.integer() != 0; break;
      default: break;
    }
  }
  return signature;
}

std::string serialize(const Signature& signature) {
  Writer out;
  out.add_text(1, signature.name);
  for (const Argument& input : signature.inputs) out.add_message(2, argument_message(input));
  for (const Argument& output : signature.outputs) out.add_message(3, argument_message(output));
  for (const Attribute& attr : signature.attrs) out.add_message(4, attribute_message(attr));
  if (signature.is_stateful) out.add_integer(17, 1);
  return out.str();
}

std::string kind_name(TF_AttrType kind, bool is_list) {
  return is_list ? fmt::format("list({})", kKinds.at(kind)) : std::string(kKinds.at(kind));
}

}  // namespace headrace::c
