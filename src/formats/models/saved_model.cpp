// Reads SavedModels and MetaGraphs. The field numbers are named in schema.cpp.

#include "formats/models/saved_model.h"

#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

constexpr const char* kInitSignature = "__saved_model_init_op";
constexpr const char* kTrainSignature = "__saved_model_train_op";

void read_sparse(Reader in, TensorInfo& info) {
  info.encoding = TensorInfo::Encoding::Sparse;
  info.components.assign(3, {});
  while (in.next()) {
    if (in.field() == 2) info.components[0].name = in.string();
    if (in.field() == 1) info.components[1].name = in.string();
    if (in.field() == 3) info.components[2].name = in.string();
  }
}

TensorInfo read_tensor_info(Reader in) {
  TensorInfo info;
  while (in.next()) {
    switch (in.field()) {
      case 1: info.name = in.string(); break;
      case 2: info.type = {in.small_integer()}; break;
      case 3: info.shape = read_shape(in.message()); break;
      case 4: read_sparse(in.message(), info); break;
      case 5:
        info.encoding = TensorInfo::Encoding::Composite;
        for (Reader part = in.message(); part.next();) {
          if (part.field() == 1) info.composite_type = read_type_spec(part.message()).name;
          if (part.field() == 2) info.components.push_back(read_tensor_info(part.message()));
        }
        break;
      default: break;
    }
  }
  return info;
}

SignatureDef read_signature(Reader in) {
  SignatureDef signature;
  while (in.next()) {
    if (in.field() == 3) {
      signature.method = in.string();
    } else if (in.field() <= 4) {
      const MapEntry entry = read_entry(in.message());
      if (in.field() == 1) signature.inputs[entry.key] = read_tensor_info(entry.value);
      if (in.field() == 2) signature.outputs[entry.key] = read_tensor_info(entry.value);
      if (in.field() == 4) signature.defaults[entry.key] = read_tensor(entry.value);
    }
  }
  return signature;
}

SaverDef read_saver(Reader in) {
  SaverDef saver;
  while (in.next()) {
    if (in.field() == 1) saver.filename_tensor = in.string();
    if (in.field() == 2) saver.save_tensor = in.string();
    if (in.field() == 3) saver.restore_op = in.string();
  }
  return saver;
}

AssetFile read_asset(Reader in) {
  AssetFile asset;
  while (in.next()) {
    if (in.field() == 1) asset.tensor = read_tensor_info(in.message()).name;
    if (in.field() == 2) asset.filename = in.string();
  }
  return asset;
}

Collection read_collection(Reader in) {
  Collection collection;
  while (in.next()) {
    const int kind = in.field();
    if (kind != 1 && kind != 2 && kind != 5) continue;
    for (Reader list = in.message(); list.next();) {
      if (list.field() != 1) continue;
      if (kind == 1) collection.nodes.push_back(list.string());
      if (kind == 2) collection.bytes.push_back(list.string());
      // An Any has the layout of a map's entry: the type's name, then the message.
      if (kind == 5) collection.bytes.emplace_back(read_entry(list.message()).value.rest());
    }
  }
  return collection;
}

void read_meta_info(Reader in, MetaGraph& meta) {
  while (in.next()) {
    if (in.field() == 4) meta.tags.push_back(in.string());
    if (in.field() == 5) meta.tensorflow_version = in.string();
  }
}

std::string find_init_op(const MetaGraph& meta) {
  if (const auto signature = meta.signatures.find(kInitSignature);
      signature != meta.signatures.end()) {
    const auto output = signature->second.outputs.find(kInitSignature);
    if (output == signature->second.outputs.end()) damaged("its init signature names no op");
    return output->second.name;
  }
  for (const char* key : {"saved_model_main_op", "legacy_init_op"}) {
    const auto collection = meta.collections.find(key);
    if (collection == meta.collections.end()) continue;
    const std::vector<std::string>& nodes = collection->second.nodes;
    if (nodes.size() != 1) damaged("collection {} has {} ops instead of one", key, nodes.size());
    return nodes[0];
  }
  return "";
}

}  // namespace

MetaGraph read_meta_graph(Reader in) {
  MetaGraph meta;
  while (in.next()) {
    switch (in.field()) {
      case 1: read_meta_info(in.message(), meta); break;
      case 2: read_graph(in.message(), meta.graph); break;
      case 3: meta.saver = read_saver(in.message()); break;
      case 4: {
        const MapEntry entry = read_entry(in.message());
        meta.collections[entry.key] = read_collection(entry.value);
        break;
      }
      case 5: {
        const MapEntry entry = read_entry(in.message());
        meta.signatures[entry.key] = read_signature(entry.value);
        break;
      }
      case 6: meta.assets.push_back(read_asset(in.message())); break;
      case 7: meta.object_graph = read_object_graph(in.message()); break;
      default: break;
    }
  }
  if (meta.saver && meta.saver->restore_op.empty()) meta.saver.reset();
  const std::string init = find_init_op(meta);
  meta.init_op = init.substr(0, init.find(':'));
  meta.signatures.erase(kInitSignature);
  meta.signatures.erase(kTrainSignature);
  const auto assets = meta.collections.find("saved_model_assets");
  if (meta.assets.empty() && assets != meta.collections.end()) {
    for (const std::string& bytes : assets->second.bytes) {
      meta.assets.push_back(read_asset(Reader(bytes)));
    }
  }
  return meta;
}

SavedModel read_saved_model(Reader in) {
  SavedModel model;
  while (in.next()) {
    if (in.field() != 2) continue;
    model.meta_graphs.push_back(read_meta_graph(in.message()));
    if (model.meta_graphs.back().graph.nodes.empty()) damaged("one of its graphs has no nodes");
  }
  if (model.meta_graphs.empty()) damaged("it holds no graph; is it truncated?");
  return model;
}

SavedModel parse_saved_model(std::string_view bytes) { return read_saved_model(Reader(bytes)); }
MetaGraph parse_meta_graph(std::string_view bytes) { return read_meta_graph(Reader(bytes)); }

}  // namespace headrace::formats
