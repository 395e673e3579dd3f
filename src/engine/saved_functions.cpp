#include "engine/saved_functions.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <set>

#include "engine/attrs.h"
#include "formats/checkpoint.h"
#include "lower/program.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;
using formats::SavedObject;

constexpr size_t kMaxFunctions = 64;

// The node of the main graph that each checkpoint key is restored into.
std::map<std::string, std::string> handles_by_key(const formats::MetaGraph& meta) {
  std::map<std::string, std::string> handles;
  if (!meta.saver) return handles;
  const std::shared_ptr<const formats::GraphDef> graph(std::shared_ptr<void>(), &meta.graph);
  const auto program = lower::flatten(graph, {.targets = {meta.saver->restore_op}});
  struct Origin {
    const lower::Node* node = nullptr;
    int64_t output = 0;
  };
  std::vector<Origin> origins(program->main.num_slots);
  for (const lower::Node& node : program->main.nodes) {
    const bool passes_on = node.def->op == "Identity" && node.inputs.size() == 1;
    for (int64_t k = 0; k < std::ssize(node.outputs); ++k) {
      if (node.outputs[k] == lower::kNoSlot) continue;
      origins[node.outputs[k]] = passes_on ? origins[node.inputs[0]] : Origin{&node, k};
    }
    if (node.def->op != "AssignVariableOp" || node.inputs.size() != 2) continue;
    const lower::Node* handle = origins[node.inputs[0]].node;
    const Origin value = origins[node.inputs[1]];
    if (handle == nullptr || value.node == nullptr || value.node->def->op != "RestoreV2" ||
        value.node->inputs.size() < 2) {
      continue;
    }
    const lower::Node* names = origins[value.node->inputs[1]].node;
    if (names == nullptr || !names->def->attrs.contains("value")) continue;
    for (const formats::TensorLiteral& literal : names->def->attrs.at("value").tensors) {
      const Tensor keys = literal.expanded();
      if (value.output < keys.size())
        handles[keys.data<std::string>()[value.output]] = handle->def->name;
    }
  }
  return handles;
}

class SignatureMaker {
 public:
  SignatureMaker(const formats::ModelFile& file, formats::MetaGraph& meta) : meta_(&meta) {
    if (file.checkpoint.empty()) return;
    const formats::CheckpointReader reader(file.checkpoint);
    if (!reader.entries().contains(formats::kObjectGraphKey)) return;
    const Tensor description = reader.read(formats::kObjectGraphKey);
    if (description.size() != 1) return;
    const std::map<std::string, std::string> handles = handles_by_key(meta);
    for (const auto& [id, key] : formats::parse_checkpoint_keys(*description.data<std::string>())) {
      if (const auto found = handles.find(key); found != handles.end())
        variables_[id] = found->second;
    }
  }

  /// Does nothing if the trace needs something that the file does not lead to.
  void add(const std::string& name, const std::string& trace) {
    const auto function = meta_->graph.functions.find(trace);
    const auto described = meta_->object_graph.functions.find(trace);
    if (function == meta_->graph.functions.end() ||
        described == meta_->object_graph.functions.end())
      return;
    const formats::ConcreteFunction& concrete = described->second;
    const std::vector<formats::ArgDef>& arguments = function->second.inputs;
    const std::vector<formats::ArgDef>& results = function->second.outputs;
    if (concrete.inputs.size() + concrete.bound_inputs.size() != arguments.size()) return;

    formats::SignatureDef signature;
    std::vector<std::string> inputs;
    for (size_t i = 0; i < concrete.inputs.size(); ++i) {
      const formats::StructureLeaf& leaf = concrete.inputs[i];
      const bool is_named = !leaf.name.empty() && !signature.inputs.contains(leaf.name);
      inputs.push_back(add_node(
          {.op = "Placeholder",
           .attrs = {{"dtype", type_attr(arguments[i].type)}, {"shape", shape_attr(leaf.shape)}}}));
      signature.inputs[is_named ? leaf.name : arguments[i].name] = {
          .name = inputs.back(), .type = arguments[i].type, .shape = leaf.shape};
    }
    for (int id : concrete.bound_inputs) {
      inputs.push_back(tensor_of(id));
      if (inputs.back().empty()) return;
    }
    const std::string call = add_call(function->second, inputs);
    for (size_t k = 0; k < results.size(); ++k) {
      const bool is_described = concrete.outputs.size() == results.size();
      const formats::StructureLeaf leaf =
          is_described ? concrete.outputs[k] : formats::StructureLeaf();
      const bool has_key = leaf.path.size() == 1 && !leaf.path[0].empty() &&
                           std::isdigit(static_cast<unsigned char>(leaf.path[0][0])) == 0;
      signature.outputs[has_key ? leaf.path[0] : fmt::format("output_{}", k)] = {
          .name = fmt::format("{}:{}", call, k), .type = results[k].type, .shape = leaf.shape};
    }
    // A function without results still runs, for what it writes.
    if (results.empty())
      signature.outputs["call"] = {.name = add_node({.op = "NoOp", .inputs = {"^" + call}})};
    meta_->signatures.emplace(name, std::move(signature));
  }

 private:
  std::string add_node(NodeDef def) {
    def.name = fmt::format("headrace/{}_{}", def.op, meta_->graph.nodes.size());
    return meta_->graph.nodes.emplace_back(std::move(def)).name;
  }

  std::string add_call(const formats::FunctionDef& function, std::vector<std::string> inputs) {
    const auto types = [](const std::vector<formats::ArgDef>& defs) {
      formats::AttrValue attr{.is_list = true};
      for (const formats::ArgDef& def : defs) attr.types.push_back(def.type);
      return attr;
    };
    return add_node({.op = "StatefulPartitionedCall",
                     .inputs = std::move(inputs),
                     .attrs = {{"f", {.functions = {{function.name}}}},
                               {"Tin", types(function.inputs)},
                               {"Tout", types(function.outputs)}}});
  }

  const SavedObject* object(int id) const {
    const std::vector<SavedObject>& objects = meta_->object_graph.objects;
    return id >= 0 && id < std::ssize(objects) ? &objects[id] : nullptr;
  }

  // The tensor of the main graph that stands for a captured object, or an empty name.
  std::string tensor_of(int id) {
    const SavedObject* captured = object(id);
    if (captured == nullptr) return "";
    if (captured->kind == SavedObject::Kind::Constant) return captured->name;
    if (captured->kind == SavedObject::Kind::Asset) {
      const bool exists = captured->asset >= 0 && captured->asset < std::ssize(meta_->assets);
      return exists ? meta_->assets[captured->asset].tensor : "";
    }
    for (const auto& [name, child] : captured->children) {
      const SavedObject* create = name == "_create_resource" ? object(child) : nullptr;
      if (create == nullptr || create->traces.empty()) continue;
      const auto function = meta_->graph.functions.find(create->traces[0]);
      if (function != meta_->graph.functions.end()) return add_call(function->second, {});
    }
    return variables_.contains(id) ? variables_.at(id) : "";
  }

  formats::MetaGraph* meta_;
  std::map<int, std::string> variables_;
};

}  // namespace

void add_function_signatures(const formats::ModelFile& file, formats::MetaGraph& meta) {
  const std::vector<SavedObject>& objects = meta.object_graph.objects;
  if (objects.empty()) return;
  SignatureMaker maker(file, meta);
  std::set<int> seen = {0};
  for (std::deque<std::pair<int, std::string>> pending = {{0, ""}}; !pending.empty();
       pending.pop_front()) {
    for (const auto& [name, id] : objects[pending.front().first].children) {
      const bool is_private = name.starts_with('_') && name != "__call__";
      const bool is_machinery = name == "signatures" || name == "keras_api" ||
                                name == "call_and_return_all_conditional_losses";
      if (id < 0 || id >= std::ssize(objects) || is_private || is_machinery ||
          !seen.insert(id).second)
        continue;
      const std::string path = pending.front().second + name;
      const std::vector<std::string>& traces = objects[id].traces;
      if (objects[id].kind != SavedObject::Kind::Function) {
        if (std::ranges::count(path, '.') < 3) pending.emplace_back(id, path + ".");
        continue;
      }
      for (size_t t = 0; t < traces.size() && meta.signatures.size() < kMaxFunctions; ++t) {
        maker.add(t == 0 ? path : fmt::format("{}#{}", path, t), traces[t]);
      }
    }
  }
}

}  // namespace headrace::engine
