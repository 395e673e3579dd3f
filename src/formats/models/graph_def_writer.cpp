// Writes GraphDefs. The field numbers are named in schema.cpp.

#include <bit>

#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

void add_attrs(Writer& out, int field, const Attrs& attrs);

Writer attr_message(const AttrValue& value) {
  Writer out;
  for (const std::string& text : value.strings) out.add_bytes(2, text);
  for (const int64_t integer : value.ints) out.add_integer(3, integer);
  for (const float real : value.floats) out.add_fixed32(4, std::bit_cast<uint32_t>(real));
  for (const bool flag : value.bools) out.add_integer(5, flag ? 1 : 0);
  for (const DataType type : value.types) out.add_integer(6, type.code);
  for (const PartialShape& shape : value.shapes) out.add_message(7, shape_message(shape));
  for (const TensorLiteral& literal : value.tensors) {
    if (literal.stored) {
      out.add_message(8, tensor_message(literal));
    } else {
      out.add_bytes(8, literal.opaque);
    }
  }
  for (const FunctionRef& function : value.functions) {
    Writer reference;
    reference.add_text(1, function.name);
    if (function.attrs) add_attrs(reference, 2, *function.attrs);
    out.add_message(value.is_list ? 9 : 10, std::move(reference));
  }
  if (!value.is_list) {
    out.add_text(9, value.placeholder);
    return out;
  }
  Writer list;
  list.add_message(1, std::move(out));
  return list;
}

void add_attrs(Writer& out, int field, const Attrs& attrs) {
  for (const auto& [name, value] : attrs) {
    Writer entry;
    entry.add_bytes(1, name);
    entry.add_message(2, attr_message(value));
    out.add_message(field, std::move(entry));
  }
}

void add_strings(Writer& out, int field, const std::map<std::string, std::string>& map) {
  for (const auto& [key, value] : map) {
    Writer entry;
    entry.add_bytes(1, key);
    entry.add_bytes(2, value);
    out.add_message(field, std::move(entry));
  }
}

Writer node_message(const NodeDef& node) {
  Writer out;
  out.add_text(1, node.name);
  out.add_text(2, node.op);
  for (const std::string& input : node.inputs) out.add_bytes(3, input);
  out.add_text(4, node.device);
  add_attrs(out, 5, node.attrs);
  return out;
}

Writer arg_message(const ArgDef& arg) {
  Writer out;
  out.add_text(1, arg.name);
  if (arg.type.code != 0) out.add_integer(3, arg.type.code);
  out.add_text(4, arg.type_attr);
  out.add_text(5, arg.number_attr);
  out.add_text(6, arg.type_list_attr);
  return out;
}

Writer function_message(const FunctionDef& function) {
  Writer signature;
  signature.add_text(1, function.name);
  for (const ArgDef& arg : function.inputs) signature.add_message(2, arg_message(arg));
  for (const ArgDef& arg : function.outputs) signature.add_message(3, arg_message(arg));
  for (const std::string& attr : function.attr_defs) signature.add_bytes(4, attr);
  if (function.is_stateful) signature.add_integer(17, 1);
  for (const auto& [name, node] : function.control_ret) signature.add_bytes(20, name);

  Writer out;
  out.add_message(1, std::move(signature));
  for (const NodeDef& node : function.nodes) out.add_message(3, node_message(node));
  add_strings(out, 4, function.ret);
  add_attrs(out, 5, function.attrs);
  add_strings(out, 6, function.control_ret);
  return out;
}

}  // namespace

Writer graph_message(const GraphDef& graph) {
  Writer out;
  for (const NodeDef& node : graph.nodes) out.add_message(1, node_message(node));
  Writer library;
  for (const auto& [name, function] : graph.functions) {
    library.add_message(1, function_message(function));
  }
  if (library.size() > 0) out.add_message(2, std::move(library));
  Writer versions;
  versions.add_integer(1, graph.producer);
  out.add_message(4, std::move(versions));
  return out;
}

std::string serialize(const GraphDef& graph) { return graph_message(graph).str(); }
std::string serialize(const NodeDef& node) { return node_message(node).str(); }

}  // namespace headrace::formats
