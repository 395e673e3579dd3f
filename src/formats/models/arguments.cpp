// Reads StructuredValues and FunctionSpecs. The field numbers are named in schema.cpp.

#include "formats/models/arguments.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/shape.h"
#include "base/text.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

constexpr int kList = 51;
constexpr int kTuple = 52;
constexpr int kDict = 53;
constexpr int kNamedTuple = 54;

/// The members of a list, a tuple, a dict or a named tuple. Those of the first two have no keys.
std::vector<MapEntry> members_of(Reader value) {
  std::vector<MapEntry> members;
  while (value.next()) {
    const int kind = value.field();
    if (kind < kList || kind > kNamedTuple) continue;
    for (Reader in = value.message(); in.next();) {
      if (in.field() != (kind == kNamedTuple ? 2 : 1)) continue;
      members.push_back(kind < kDict ? MapEntry{.value = in.message()} : read_entry(in.message()));
    }
    if (kind == kDict) std::ranges::sort(members, {}, &MapEntry::key);
  }
  return members;
}

std::string string_in(Reader value) {
  while (value.next()) {
    if (value.field() == 13) return value.string();
  }
  return "";
}

std::string type_text(DataType type) {
  const std::optional<DType> dtype = type.dtype();
  return dtype && DataType::of(*dtype).code == type.code ? std::string(name_of(*dtype))
                                                         : type.name();
}

std::string partial_shape_text(const PartialShape& shape) {
  return shape ? shape_text(*shape) : "[...]";
}

PythonValue constant(std::string text, std::string identity, Tensor tensor = {}) {
  return {std::move(text), std::move(identity), false, true, std::move(tensor)};
}

PythonValue constant(const std::string& text) { return constant(text, text); }

PythonValue read_real(Reader& in) {
  std::string bytes;
  in.append_fixed(bytes, sizeof(double));
  double real = 0;
  if (bytes.size() != sizeof(real)) damaged("a function's argument is not a number");
  std::memcpy(&real, bytes.data(), sizeof(real));
  std::string text = fmt::format("{}", real);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  const bool is_whole = std::abs(real) < 0x1p63 && real == std::floor(real);
  return constant(text, is_whole ? std::to_string(static_cast<int64_t>(real)) : text,
                  Tensor::scalar(real));
}

PythonValue read_tensor_spec(Reader in) {
  DataType type;
  PartialShape shape;
  while (in.next()) {
    if (in.field() == 2) shape = read_shape(in.message());
    if (in.field() == 3) type = {in.small_integer()};
  }
  return {.text = type_text(type) + partial_shape_text(shape),
          .identity = "tensor",
          .has_tensors = true};
}

PythonValue read_constant_tensor(const Reader& in) {
  const TensorLiteral literal = read_tensor(in);
  return constant("constant " + type_text(literal.type) + shape_text(literal.shape),
                  fmt::format("tensor {}:{}", in.rest().size(), in.rest()),
                  literal.stored ? literal.expanded() : Tensor());
}

PythonValue read_value(const Reader& value);

PythonValue read_composite(Reader in) {
  const std::string name = read_type_spec(in).name;
  PythonValue state;
  while (in.next()) {
    if (in.field() == 2) state = read_value(in.message());
  }
  return {.text = name + state.text, .identity = name + state.identity, .has_tensors = true};
}

PythonValue read_container(const Reader& value, int kind) {
  const char* brackets = kind == kList ? "[]" : kind == kDict ? "{}" : "()";
  PythonValue result;
  for (const MapEntry& member : members_of(value)) {
    const PythonValue inner = read_value(member.value);
    if (!result.text.empty()) result.text += ", ";
    if (kind >= kDict) result.text += kind == kDict ? "'" + member.key + "': " : member.key + "=";
    result.text += inner.text;
    result.identity += fmt::format("{}:{}={},", member.key.size(), member.key, inner.identity);
    result.has_tensors = result.has_tensors || inner.has_tensors;
    result.has_constants = result.has_constants || inner.has_constants;
  }
  result.text = brackets[0] + result.text + brackets[1];
  result.identity = brackets[0] + result.identity + brackets[1];
  return result;
}

PythonValue read_value(const Reader& value) {
  for (Reader in = value; in.next();) {
    switch (in.field()) {
      case 1: return constant("None");
      case 11: return read_real(in);
      case 12: {
        const int64_t integer = protozero::decode_zigzag64(std::bit_cast<uint64_t>(in.integer()));
        return constant(std::to_string(integer), std::to_string(integer), Tensor::scalar(integer));
      }
      case 13: {
        const std::string text = in.string();
        return constant("'" + text + "'", fmt::format("'{}:{}", text.size(), text),
                        Tensor::scalar(text));
      }
      case 14: {
        const bool truth = in.integer() != 0;
        return constant(truth ? "True" : "False", truth ? "1" : "0", Tensor::scalar(truth));
      }
      case 31: return constant(partial_shape_text(read_shape(in.message())));
      case 32: return constant(type_text({in.small_integer()}));
      case 33:
      case 35: return read_tensor_spec(in.message());
      case 34: return read_composite(in.message());
      case kList:
      case kTuple:
      case kDict:
      case kNamedTuple: return read_container(value, in.field());
      case 55:
      case 56: return read_constant_tensor(in.message());
      default: break;
    }
  }
  // A kind of value that headrace does not know is equal to no other.
  return constant("?", fmt::format("?{}", static_cast<const void*>(value.rest().data())));
}

struct Parameters {
  std::vector<std::string> positional;
  std::map<std::string, PythonValue> defaults;
};

// The spec holds what Python's `inspect.getfullargspec` gave, as a named tuple.
Parameters read_parameters(Reader spec) {
  std::map<std::string, std::vector<MapEntry>> fields;
  bool is_method = false;
  while (spec.next()) {
    if (spec.field() == 2) is_method = spec.integer() != 0;
    if (spec.field() != 1) continue;
    for (const MapEntry& field : members_of(spec.message()))
      fields[field.key] = members_of(field.value);
  }
  Parameters parameters;
  std::vector<std::string>& names = parameters.positional;
  for (const MapEntry& name : fields["args"]) names.push_back(string_in(name.value));
  // The defaults belong to the last parameters.
  const std::vector<MapEntry>& defaults = fields["defaults"];
  for (size_t back = 1; back <= std::min(defaults.size(), names.size()); ++back) {
    parameters.defaults[names[names.size() - back]] =
        read_value(defaults[defaults.size() - back].value);
  }
  for (const MapEntry& keyword : fields["kwonlydefaults"]) {
    parameters.defaults[keyword.key] = read_value(keyword.value);
  }
  if (!names.empty() && (is_method || names[0] == "self")) names.erase(names.begin());
  return parameters;
}

}  // namespace

std::vector<Argument> read_arguments(const SavedObject& function, const ConcreteFunction& trace) {
  const Parameters parameters = read_parameters(Reader(function.parameters));
  const std::vector<MapEntry> halves = members_of(Reader(trace.arguments));
  std::vector<Argument> arguments;
  if (halves.size() != 2) return arguments;
  for (const MapEntry& positional : members_of(halves[0].value)) {
    const size_t i = arguments.size();
    arguments.push_back({.name = i < parameters.positional.size() ? parameters.positional[i] : "",
                         .path = {"0", std::to_string(i)},
                         .value = read_value(positional.value)});
  }
  for (const MapEntry& keyword : members_of(halves[1].value)) {
    arguments.push_back({keyword.key, {"1", keyword.key}, read_value(keyword.value)});
  }
  for (Argument& argument : arguments) {
    const auto found = parameters.defaults.find(argument.name);
    if (found != parameters.defaults.end()) argument.default_value = found->second;
  }
  return arguments;
}

}  // namespace headrace::formats
