#include "engine/load/object_nodes.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/text.h"
#include "engine/load/attrs.h"
#include "engine/load/separate_resources.h"
#include "lower/graph/program.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;
using formats::SavedObject;

constexpr int kLongestPath = 1000;

std::vector<std::string> data_inputs(const NodeDef& def) {
  std::vector<std::string> inputs = def.inputs;
  std::erase_if(inputs, [](const std::string& input) { return input.starts_with('^'); });
  return inputs;
}

// The key of the entry that an output of a RestoreV2 node gives, or an empty one.
std::string restored_key(const lower::OpNode* names, int64_t output) {
  if (names == nullptr || !names->def->attrs.contains("value")) return "";
  for (const formats::TensorLiteral& literal : names->def->attrs.at("value").tensors) {
    const Tensor keys = literal.expanded();
    if (keys.dtype() == DType::String && output < keys.size())
      return keys.data<std::string>()[output];
  }
  return "";
}

// By key: which of the feeds is the handle that takes the entry.
std::map<std::string, std::string> handles_by_key(const lower::Block& restore,
                                                  const std::vector<std::string>& feeds) {
  struct Origin {
    const lower::OpNode* node = nullptr;  ///< Null for a feed.
    int64_t position = -1;
  };
  std::vector<Origin> origins(restore.num_slots);
  for (lower::Slot slot = 0; slot < restore.num_params; ++slot) origins[slot].position = slot;
  const auto origin = [&](lower::Slot slot) {
    return slot == lower::kNoSlot ? Origin() : origins[slot];
  };
  std::map<std::string, std::string> handles;
  for (const lower::OpNode& node : restore.nodes) {
    const bool passes_on = node.def->op == "Identity" && node.inputs.size() == 1;
    for (int64_t k = 0; k < std::ssize(node.outputs); ++k) {
      if (node.outputs[k] == lower::kNoSlot) continue;
      origins[node.outputs[k]] = passes_on ? origin(node.inputs[0]) : Origin{&node, k};
    }
    if (node.inputs.size() < 2) continue;
    const Origin handle = origin(node.inputs[0]);
    const Origin value = origin(node.inputs[1]);
    if (handle.node != nullptr || handle.position < 0 || value.node == nullptr ||
        value.node->def->op != "RestoreV2" || value.node->inputs.size() < 2) {
      continue;
    }
    handles[restored_key(origin(value.node->inputs[1]).node, value.position)] =
        feeds[handle.position];
  }
  return handles;
}

}  // namespace

std::string escaped_name(std::string_view name) {
  std::string text;
  for (const char c : name) text += c == '.' ? ".." : c == '/' ? ".S" : std::string(1, c);
  return text;
}

ObjectNodes::ObjectNodes(formats::MetaGraph& meta)
    : meta_(&meta), has_own_saver_(meta.saver.has_value()) {
  if (meta.object_graph.objects.empty()) return;
  find_captured(meta.graph.nodes, nullptr, 0);
  find_steps();
  separate_resources(meta.graph);
}

const SavedObject& ObjectNodes::object(int id) const {
  const std::vector<SavedObject>& objects = meta_->object_graph.objects;
  if (id < 0 || id >= std::ssize(objects)) {
    fail(ErrorCode::DataLoss, "the model refers to object {}, which it does not have", id);
  }
  return objects[id];
}

const formats::ConcreteFunction& ObjectNodes::trace(const std::string& name) const {
  const auto found = meta_->object_graph.functions.find(name);
  if (found != meta_->object_graph.functions.end()) return found->second;
  fail(ErrorCode::DataLoss, "the model does not describe its function {}", in_quotes(name));
}

const formats::FunctionDef& ObjectNodes::function(const std::string& name) const {
  const auto found = meta_->graph.functions.find(name);
  if (found != meta_->graph.functions.end()) return found->second;
  fail(ErrorCode::DataLoss, "the model lacks its function {}", in_quotes(name));
}

// Where the main graph calls a trace, the last inputs are the objects that the trace has captured.
// In a model that was loaded and saved again, such a call lies inside other functions.
void ObjectNodes::find_captured(const std::vector<NodeDef>& nodes, const Names* arguments,
                                int depth) {
  for (const NodeDef& def : nodes) {
    const std::string* callee = called_function(def);
    if (callee == nullptr) continue;
    std::vector<std::string> inputs = data_inputs(def);
    for (std::string& input : inputs) {
      if (arguments != nullptr) input = arguments->contains(input) ? arguments->at(input) : "";
    }
    const auto described = meta_->object_graph.functions.find(*callee);
    if (described != meta_->object_graph.functions.end()) {
      const std::vector<int>& ids = described->second.bound_inputs;
      for (size_t back = 1; ids.size() <= inputs.size() && back <= ids.size(); ++back) {
        const std::string& tensor = inputs[inputs.size() - back];
        if (!tensor.empty()) tensors_.try_emplace(ids[ids.size() - back], tensor);
      }
      continue;
    }
    const auto found = meta_->graph.functions.find(*callee);
    if (found == meta_->graph.functions.end() || found->second.inputs.size() != inputs.size() ||
        depth == lower::kMaxNesting || !searched_functions_.insert(*callee).second) {
      continue;
    }
    Names given;
    for (size_t i = 0; i < inputs.size(); ++i) given[found->second.inputs[i].name] = inputs[i];
    find_captured(found->second.nodes, &given, depth + 1);
  }
}

// TensorFlow names each object by the first path to it that a breadth-first search finds.
void ObjectNodes::find_steps() {
  const std::vector<SavedObject>& objects = meta_->object_graph.objects;
  for (std::deque<int> pending = {0}; !pending.empty(); pending.pop_front()) {
    for (const auto& [name, id] : objects[pending.front()].children) {
      if (id <= 0 || id >= std::ssize(objects)) continue;
      if (steps_.try_emplace(id, Step{pending.front(), name}).second) pending.push_back(id);
    }
  }
  for (int id = 0; id < std::ssize(objects); ++id) {
    for (const SavedObject::Slot& slot : objects[id].slots) {
      steps_.try_emplace(slot.variable, Step{slot.original, slot.name, id});
    }
  }
}

std::string ObjectNodes::path_of(int id, int depth) const {
  if (id == 0) return "";
  const auto found = steps_.find(id);
  if (found == steps_.end() || depth > kLongestPath || (depth > 0 && found->second.optimizer)) {
    fail(ErrorCode::DataLoss, "no path of attributes leads to the model's object {}", id);
  }
  const Step& step = found->second;
  std::string path = path_of(step.parent, depth + 1);
  if (step.optimizer) path += "/.OPTIMIZER_SLOT/" + path_of(*step.optimizer, depth + 1);
  if (step.parent != 0 || step.optimizer) path += '/';
  return path + escaped_name(step.name);
}

std::string ObjectNodes::key_prefix(int id) const { return path_of(id, 0) + "/.ATTRIBUTES/"; }

std::string ObjectNodes::add_node(NodeDef def) {
  def.name = fmt::format("headrace/{}_{}", def.op, meta_->graph.nodes.size());
  return meta_->graph.nodes.emplace_back(std::move(def)).name;
}

std::string ObjectNodes::add_call(const std::string& name, std::vector<std::string> inputs) {
  for (const int id : trace(name).bound_inputs) inputs.push_back(tensor_of(id));
  const formats::FunctionDef& callee = function(name);
  if (inputs.size() != callee.inputs.size()) {
    fail(ErrorCode::Unimplemented, "the function {} takes {} tensors, but the model describes {}",
         in_quotes(name), callee.inputs.size(), inputs.size());
  }
  const auto types = [](const std::vector<formats::ArgDef>& defs) {
    formats::AttrValue attr{.is_list = true};
    for (const formats::ArgDef& def : defs) attr.types.push_back(def.type);
    return attr;
  };
  return add_node({.op = "StatefulPartitionedCall",
                   .inputs = std::move(inputs),
                   .attrs = {{"f", {.functions = {{name}}}},
                             {"Tin", types(callee.inputs)},
                             {"Tout", types(callee.outputs)}}});
}

const NodeDef* ObjectNodes::restore_node() const {
  if (!has_own_saver_) return nullptr;
  const std::vector<NodeDef>& nodes = meta_->graph.nodes;
  const auto found = std::ranges::find(nodes, meta_->saver->restore_op, &NodeDef::name);
  return found == nodes.end() ? nullptr : &*found;
}

const ObjectNodes::Names& ObjectNodes::restored_handles() {
  if (restored_) return *restored_;
  const NodeDef* restore = restore_node();
  if (restore == nullptr) return restored_.emplace();
  const lower::Selection selection{.feeds = data_inputs(*restore), .targets = {restore->name}};
  const std::shared_ptr<const formats::GraphDef> graph(std::shared_ptr<void>(), &meta_->graph);
  return restored_.emplace(handles_by_key(lower::flatten(graph, selection)->main, selection.feeds));
}

std::string ObjectNodes::tensor_of(int id) {
  const SavedObject& captured = object(id);
  if (captured.kind == SavedObject::Kind::Constant) return captured.name;
  if (captured.kind == SavedObject::Kind::Asset) {
    if (captured.asset < 0 || captured.asset >= std::ssize(meta_->assets)) {
      fail(ErrorCode::DataLoss, "the model refers to asset {}, which it does not have",
           captured.asset);
    }
    return meta_->assets[captured.asset].tensor;
  }
  if (const auto found = tensors_.find(id); found != tensors_.end()) return found->second;
  const bool is_variable = captured.kind == SavedObject::Kind::Variable;
  return tensors_[id] = is_variable ? variable_handle(id) : resource_handle(id);
}

std::string ObjectNodes::variable_handle(int id) {
  const std::string key = variable_key(id);
  if (!has_own_saver_) {
    return add_node({.op = "VarHandleOp",
                     .attrs = {{"dtype", type_attr(object(id).type)},
                               {"shape", shape_attr(object(id).shape)},
                               {"shared_name", text_attr(key)}}});
  }
  const auto found = restored_handles().find(key);
  if (found != restored_handles().end()) return found->second;
  fail(ErrorCode::Unimplemented, "the model's graph does not restore the variable {}",
       in_quotes(key));
}

std::string ObjectNodes::resource_handle(int id) {
  const SavedObject& resource = object(id);
  const auto method = [&](std::string_view wanted) -> const std::string* {
    for (const auto& [name, child] : resource.children) {
      if (name == wanted && !object(child).traces.empty()) return object(child).traces.data();
    }
    return nullptr;
  };
  const std::string* create = method("_create_resource");
  if (create == nullptr) {
    fail(ErrorCode::Unimplemented,
         "the function captures object {}, of a kind that headrace cannot load", id);
  }
  const bool is_restored = has_own_saver_ && !resource.saveables.empty();
  if (is_restored) {
    const std::string prefix = key_prefix(id);
    std::set<std::string> handles;
    for (const auto& [key, handle] : restored_handles()) {
      if (key.starts_with(prefix)) handles.insert(handle);
    }
    if (handles.size() == 1) return *handles.begin();
  }

  // The main graph does not show which node is this resource, so it is created and filled anew.
  if (++creating_ > lower::kMaxNesting) {
    fail(ErrorCode::ResourceExhausted, "the model's resources depend on one another too deeply");
  }
  std::string handle = add_call(*create, {});
  if (separate_resources(meta_->graph, meta_->graph.nodes.size() - 1) && is_restored) {
    fail(ErrorCode::Unimplemented, "the model's graph does not show how to restore {}",
         in_quotes(path_of(id, 0)));
  }
  tensors_[id] = handle;
  if (const std::string* initialize = method("_initialize")) {
    NodeDef both{.op = "NoOp", .inputs = {"^" + add_call(*initialize, {})}};
    if (!meta_->init_op.empty()) both.inputs.push_back("^" + meta_->init_op);
    meta_->init_op = add_node(std::move(both));
  }
  --creating_;
  return handle;
}

void ObjectNodes::join_copied_variables() {
  const NodeDef* restore = tensors_.empty() ? nullptr : restore_node();
  if (restore == nullptr) return;
  const std::set<std::string> restored(restore->inputs.begin(), restore->inputs.end());
  std::map<std::string_view, NodeDef*> variables;
  for (NodeDef& def : meta_->graph.nodes) {
    if (def.op == "VarHandleOp") variables[def.name] = &def;
  }
  for (const auto& [id, tensor] : tensors_) {
    if (restored.contains(tensor) || !variables.contains(tensor) ||
        object(id).kind != SavedObject::Kind::Variable) {
      continue;
    }
    const auto copy = restored_handles().find(variable_key(id));
    if (copy == restored_handles().end() || !variables.contains(copy->second)) continue;
    formats::Attrs& attrs = variables.at(copy->second)->attrs;
    attrs.erase("container");
    attrs["shared_name"] = text_attr(lower::resource_key(*variables.at(tensor), tensor));
  }
}

}  // namespace headrace::engine
