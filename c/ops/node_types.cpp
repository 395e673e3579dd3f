#include "c/ops/node_types.h"

#include <algorithm>

#include "base/text.h"
#include "c/ops/attr_values.h"

namespace headrace::c {
namespace {

using formats::Attrs;
using formats::AttrValue;
using formats::DataType;

constexpr int64_t kLongestList = 1 << 20;
constexpr int kReferenceOffset = 100;

const AttrValue& attr_of(const Attrs& attrs, const std::string& name) {
  const auto found = attrs.find(name);
  if (found == attrs.end()) fail("the attribute {} is missing", in_quotes(name));
  return found->second;
}

int count_of(const Argument& argument, const Attrs& attrs) {
  if (!argument.type_list_attr.empty())
    return static_cast<int>(attr_of(attrs, argument.type_list_attr).types.size());
  if (argument.number_attr.empty()) return 1;
  const std::vector<int64_t>& count = attr_of(attrs, argument.number_attr).ints;
  if (count.size() != 1 || count[0] < 0 || count[0] > kLongestList)
    fail("the attribute {} is not the length of a list", in_quotes(argument.number_attr));
  return static_cast<int>(count[0]);
}

DataType type_of(const Argument& argument, const Attrs& attrs, int position) {
  if (!argument.type_list_attr.empty())
    return attr_of(attrs, argument.type_list_attr).types[position];
  if (argument.type_attr.empty()) return argument.type;
  const Types& types = attr_of(attrs, argument.type_attr).types;
  if (types.size() != 1) fail("the attribute {} is not a type", in_quotes(argument.type_attr));
  return types[0];
}

void check_allowed(const Attribute& attr, const AttrValue& value) {
  for (const DataType type : value.types) {
    if (std::ranges::count(attr.allowed->types, type.code, &DataType::code) == 0)
      fail("the attribute {} cannot be {}", in_quotes(attr.name), type.name());
  }
  for (const std::string& text : value.strings) {
    if (std::ranges::count(attr.allowed->strings, text) > 0) continue;
    fail("the attribute {} is {}, but must be one of {}", in_quotes(attr.name), in_quotes(text),
         quoted_list(attr.allowed->strings));
  }
}

}  // namespace

size_t infer_attrs(const Signature& signature, std::span<const Operand> operands, Attrs& attrs) {
  size_t i = 0;
  for (; i < std::min(operands.size(), signature.inputs.size()); ++i) {
    const Argument& argument = signature.inputs[i];
    if (operands[i].is_list != argument.is_list()) break;
    Types types = operands[i].types;
    std::ranges::transform(types, types.begin(), base_type);
    if (!argument.number_attr.empty())
      attrs.try_emplace(argument.number_attr, AttrValue{.ints = {std::ssize(types)}});
    if (!argument.type_attr.empty() && !types.empty())
      attrs.try_emplace(argument.type_attr, AttrValue{.types = {types[0]}});
    if (!argument.type_list_attr.empty())
      attrs.try_emplace(argument.type_list_attr, AttrValue{.is_list = true, .types = types});
  }
  return i;
}

void complete_attrs(const Signature& signature, Attrs& attrs) {
  for (const Attribute& attr : signature.attrs) {
    if (attr.default_value) attrs.try_emplace(attr.name, *attr.default_value);
    const AttrValue& value = attr_of(attrs, attr.name);
    const std::optional<TF_AttrType> kind = kind_of(value);
    // The oldest graphs give an empty list no value at all.
    if (!kind && attr.is_list) {
      attrs[attr.name].is_list = true;
    } else if (kind != attr.kind || value.is_list != attr.is_list) {
      fail("the attribute {} must be of kind {}", in_quotes(attr.name),
           kind_name(attr.kind, attr.is_list));
    }
  }
}

void check_attr_values(const Signature& signature, const Attrs& attrs) {
  for (const Attribute& attr : signature.attrs) {
    const AttrValue& value = attr_of(attrs, attr.name);
    if (attr.allowed) check_allowed(attr, value);
    if (!attr.minimum) continue;
    const int64_t size = attr.is_list ? static_cast<int64_t>(length_of(value)) : value.ints.at(0);
    require(size >= *attr.minimum, "the {} of the attribute {} is {}, but must be at least {}",
            attr.is_list ? "length" : "value", in_quotes(attr.name), size, *attr.minimum);
  }
}

Types types_of(std::span<const Argument> arguments, const Attrs& attrs) {
  Types types;
  for (const Argument& argument : arguments) {
    for (int i = 0, count = count_of(argument, attrs); i < count; ++i) {
      const DataType type = type_of(argument, attrs, i);
      if (!DataType::named(type.name()) || type.code == 0) fail("{} is not a type", type.name());
      types.push_back(argument.is_reference ? DataType{base_type(type).code + kReferenceOffset}
                                            : type);
    }
  }
  return types;
}

int length_of(std::span<const Argument> arguments, std::string_view name, const Attrs& attrs) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found == arguments.end()) fail("the op has no operand or result named {}", in_quotes(name));
  return count_of(*found, attrs);
}

void check_input_types(const Types& given, const Types& wanted) {
  require(given.size() == wanted.size(), "it takes {} inputs, but has {}", wanted.size(),
          given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].code != wanted[i].code && base_type(given[i]).code != wanted[i].code)
      fail("input {} is of {}, but must be of {}", i, given[i].name(), wanted[i].name());
  }
}

}  // namespace headrace::c
