// Reads GraphDefs. The field numbers are named in schema.cpp.

#include "formats/models/graph_def.h"

#include <bit>
#include <cstring>

#include "base/text.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

void read_attr_entry(const Reader& in, Attrs& attrs);

FunctionRef read_function_ref(Reader in) {
  FunctionRef function;
  Attrs attrs;
  while (in.next()) {
    if (in.field() == 1) function.name = in.string();
    if (in.field() == 2) read_attr_entry(in.message(), attrs);
  }
  if (!attrs.empty()) function.attrs = std::make_shared<const Attrs>(std::move(attrs));
  return function;
}

// A single value and a list give these fields the same numbers.
void read_attr_values(Reader& in, AttrValue& value) {
  std::vector<int64_t> integers;
  std::string raw;
  switch (in.field()) {
    case 2: value.strings.push_back(in.string()); break;
    case 3: in.append_integers(value.ints); break;
    case 4:
      in.append_fixed(raw, sizeof(float));
      for (std::string_view rest = raw; !rest.empty();) {
        value.floats.push_back(std::bit_cast<float>(take_fixed32(rest)));
      }
      break;
    case 5:
      in.append_integers(integers);
      for (const int64_t flag : integers) value.bools.push_back(flag != 0);
      break;
    case 6:
      in.append_integers(integers);
      for (const int64_t code : integers) value.types.push_back({static_cast<int>(code)});
      break;
    case 7: value.shapes.push_back(read_shape(in.message())); break;
    case 8: value.tensors.push_back(read_tensor(in.message())); break;
    default: break;
  }
}

AttrValue read_attr(Reader in) {
  AttrValue value;
  while (in.next()) {
    if (in.field() > 10) continue;
    // The fields exclude one another: the last one wins.
    if (!(value.is_list && in.field() == 1)) value = {};
    if (in.field() == 1) {
      value.is_list = true;
      for (Reader list = in.message(); list.next();) {
        if (list.field() == 9) value.functions.push_back(read_function_ref(list.message()));
        read_attr_values(list, value);
      }
    } else if (in.field() == 9) {
      value.placeholder = in.string();
    } else if (in.field() == 10) {
      value.functions.push_back(read_function_ref(in.message()));
    } else {
      read_attr_values(in, value);
    }
  }
  return value;
}

void read_attr_entry(const Reader& in, Attrs& attrs) {
  MapEntry entry = read_entry(in);
  attrs.insert_or_assign(std::move(entry.key), read_attr(entry.value));
}

NodeDef read_node(Reader in) {
  NodeDef node;
  try {
    while (in.next()) {
      switch (in.field()) {
        case 1: node.name = in.string(); break;
        case 2: node.op = in.string(); break;
        case 3: node.inputs.push_back(in.string()); break;
        case 4: node.device = in.string(); break;
        case 5: read_attr_entry(in.message(), node.attrs); break;
        default: break;
      }
    }
  } catch (const Error& error) {
    fail(error.code(), "node {}: {}", in_quotes(node.name), error.what());
  }
  if (node.op.empty()) damaged("node {} has no op", in_quotes(node.name));
  return node;
}

ArgDef read_arg(Reader in) {
  ArgDef arg;
  while (in.next()) {
    switch (in.field()) {
      case 1: arg.name = in.string(); break;
      case 3: arg.type = {in.small_integer()}; break;
      case 4: arg.type_attr = in.string(); break;
      case 5: arg.number_attr = in.string(); break;
      case 6: arg.type_list_attr = in.string(); break;
      default: break;
    }
  }
  return arg;
}

void read_function_signature(Reader in, FunctionDef& function) {
  while (in.next()) {
    switch (in.field()) {
      case 1: function.name = in.string(); break;
      case 2: function.inputs.push_back(read_arg(in.message())); break;
      case 3: function.outputs.push_back(read_arg(in.message())); break;
      case 4: function.attr_defs.push_back(in.copy(in.bytes())); break;
      case 17: function.is_stateful = in.integer() != 0; break;
      default: break;
    }
  }
}

void read_string_entry(const Reader& in, std::map<std::string, std::string>& map) {
  const MapEntry entry = read_entry(in);
  map[entry.key] = entry.value.rest();
}

FunctionDef read_function(Reader in) {
  FunctionDef function;
  while (in.next()) {
    switch (in.field()) {
      case 1: read_function_signature(in.message(), function); break;
      case 3: function.nodes.push_back(read_node(in.message())); break;
      case 4: read_string_entry(in.message(), function.ret); break;
      case 5: read_attr_entry(in.message(), function.attrs); break;
      case 6: read_string_entry(in.message(), function.control_ret); break;
      default: break;
    }
  }
  return function;
}

void read_library(Reader in, GraphDef& graph) {
  while (in.next()) {
    if (in.field() != 1) continue;
    FunctionDef function = read_function(in.message());
    const std::string name = function.name;
    graph.functions.try_emplace(name, std::move(function));
  }
}

}  // namespace

MapEntry read_entry(Reader in) {
  MapEntry entry;
  while (in.next()) {
    if (in.field() == 1) entry.key = in.string();
    if (in.field() == 2) entry.value = in.message();
  }
  return entry;
}

void read_graph(Reader in, GraphDef& graph) {
  while (in.next()) {
    if (in.field() == 1) graph.nodes.push_back(read_node(in.message()));
    if (in.field() == 2) read_library(in.message(), graph);
    if (in.field() != 4) continue;
    for (Reader versions = in.message(); versions.next();) {
      if (versions.field() == 1) graph.producer = versions.small_integer();
    }
  }
}

GraphDef parse_graph_def(std::string_view bytes) {
  GraphDef graph;
  read_graph(Reader(bytes), graph);
  return graph;
}

NodeDef parse_node_def(std::string_view bytes) { return read_node(Reader(bytes)); }

}  // namespace headrace::formats
