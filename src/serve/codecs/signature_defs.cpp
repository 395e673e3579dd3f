#include "serve/codecs/signature_defs.h"

#include "base/base64.h"
#include "base/file.h"
#include "formats/proto/message_file.h"
#include "formats/proto/messages.h"
#include "formats/proto/text_proto.h"
#include "formats/tensors/json_value.h"

namespace headrace::serve {
namespace {

using formats::json_string;
using formats::MapEntry;
using formats::read_entry;
using formats::Reader;

// The fields of a SignatureDef.
constexpr int kInputs = 1;
constexpr int kOutputs = 2;
constexpr int kMethod = 3;
constexpr int kDefaults = 4;

SignatureDefs signature_defs_in(Reader model, const std::optional<std::vector<std::string>>& tags) {
  formats::SavedModel outline;
  std::vector<SignatureDefs> by_graph;
  while (model.next()) {
    if (model.field() != 2) continue;
    formats::MetaGraph& meta = outline.meta_graphs.emplace_back();
    SignatureDefs& signatures = by_graph.emplace_back();
    for (Reader graph = model.message(); graph.next();) {
      if (graph.field() == 5) {
        const MapEntry entry = read_entry(graph.message());
        signatures[entry.key] = entry.value.copy(entry.value.rest());
      } else if (graph.field() == 1) {
        for (Reader info = graph.message(); info.next();) {
          if (info.field() == 4) meta.tags.push_back(info.string());
        }
      }
    }
  }
  return std::move(by_graph[formats::select_meta_graph(outline, tags)]);
}

/// Adds to the inside of a list or of an object.
void add_item(std::string& items, const std::string& item) {
  items += (items.empty() ? "" : ", ") + item;
}

std::string shape_json(const formats::PartialShape& shape) {
  std::string dims;
  for (const int64_t extent : shape.value_or(Shape()))
    add_item(dims, fmt::format(R"({{"size": "{}", "name": ""}})", extent));
  return fmt::format(R"({{"dim": [{}], "unknown_rank": {}}})", dims, !shape);
}

std::string sparse_json(Reader in) {
  std::map<int, std::string> names;
  while (in.next()) {
    if (in.field() <= 3) names[in.field()] = in.bytes();
  }
  return fmt::format(
      R"({{"values_tensor_name": {}, "indices_tensor_name": {}, "dense_shape_tensor_name": {}}})",
      json_string(names[1]), json_string(names[2]), json_string(names[3]));
}

std::string tensor_info_json(Reader in) {
  formats::DataType type;
  std::string rest;
  while (in.next()) {
    if (in.field() == 1) {
      rest += R"(, "name": )" + json_string(in.bytes());
    } else if (in.field() == 2) {
      type = {in.small_integer()};
    } else if (in.field() == 3) {
      rest += R"(, "tensor_shape": )" + shape_json(formats::read_shape(in.message()));
    } else if (in.field() == 4) {
      rest += R"(, "coo_sparse": )" + sparse_json(in.message());
    } else if (in.field() == 5) {
      std::string parts;
      for (Reader composite = in.message(); composite.next();) {
        if (composite.field() == 2) add_item(parts, tensor_info_json(composite.message()));
      }
      rest += R"(, "composite_tensor": {"components": [)" + parts + "]}";
    }
  }
  return fmt::format(R"({{"dtype": "{}"{}}})", type.name(), rest);
}

std::string default_json(const Reader& in) {
  const formats::TensorLiteral literal = formats::read_tensor(in);
  std::string json = fmt::format(R"({{"dtype": "{}", "tensor_shape": {})", literal.type.name(),
                                 shape_json(literal.shape));
  if (!literal.stored) return json + '}';
  const Tensor tensor = literal.expanded();
  if (is_plain(tensor.dtype())) {
    const std::string_view bytes(static_cast<const char*>(tensor.raw()), tensor.bytes());
    return json + R"(, "tensor_content": ")" + to_base64(bytes) + "\"}";
  }
  std::string strings;
  for (const std::string& text : tensor.values<std::string>())
    add_item(strings, '"' + to_base64(text) + '"');
  return json + R"(, "string_val": [)" + strings + "]}";
}

std::string signature_json(Reader in) {
  std::map<int, std::string> members;
  while (in.next()) {
    const int field = in.field();
    if (field == kMethod) {
      members[field] = in.bytes();
    } else if (field <= kDefaults) {
      const MapEntry entry = read_entry(in.message());
      add_item(members[field], json_string(entry.key) + ": " +
                                   (field == kDefaults ? default_json(entry.value)
                                                       : tensor_info_json(entry.value)));
    }
  }
  return fmt::format(
      R"({{"inputs": {{{}}}, "outputs": {{{}}}, "method_name": {}, "defaults": {{{}}}}})",
      members[kInputs], members[kOutputs], json_string(members[kMethod]), members[kDefaults]);
}

}  // namespace

SignatureDefs read_signature_defs(const formats::ModelFile& file,
                                  const std::optional<std::vector<std::string>>& tags) {
  constexpr formats::Proto kType = formats::Proto::SavedModel;
  if (file.is_text)
    return signature_defs_in(Reader(formats::text_to_binary(read_file(file.file), kType)), tags);
  const formats::MessageFile message(file.file, kType);
  return signature_defs_in(Reader(message.bytes(), &message), tags);
}

SignatureFacts facts_of_signature(std::string_view signature_def) {
  SignatureFacts facts;
  for (Reader in(signature_def); in.next();) {
    if (in.field() == kMethod) facts.method = in.bytes();
    if (in.field() == kDefaults) facts.inputs_with_defaults.insert(read_entry(in.message()).key);
    if (in.field() != kOutputs) continue;
    for (MapEntry entry = read_entry(in.message()); entry.value.next();) {
      if (entry.value.field() == 2) facts.output_types[entry.key] = {entry.value.small_integer()};
    }
  }
  return facts;
}

std::string signature_map_message(const SignatureDefs& signatures) {
  formats::Writer map;
  for (const auto& [name, definition] : signatures) {
    formats::Writer entry;
    entry.add_bytes(1, name);
    entry.add_bytes(2, definition);
    map.add_message(1, std::move(entry));
  }
  return map.str();
}

std::string signature_map_json(const SignatureDefs& signatures) {
  std::string members;
  for (const auto& [name, definition] : signatures)
    add_item(members, json_string(name) + ": " + signature_json(Reader(definition)));
  return R"({"signature_def": {)" + members + "}}";
}

}  // namespace headrace::serve
