#include "engine/load/object_saver.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "engine/load/attrs.h"

namespace headrace::engine {
namespace {

using formats::DataType;
using formats::NodeDef;
using formats::SavedObject;
using Names = std::vector<std::string>;

// The name under which an object that has `_serialize_to_tensors` lists its two functions.
constexpr std::string_view kTensorsByName = ".TENSORS";

class SaverMaker {
 public:
  explicit SaverMaker(ObjectNodes& nodes)
      : nodes_(&nodes),
        filename_(
            nodes.add_node({.op = "Placeholder", .attrs = {{"dtype", type_attr(DType::String)}}})) {
  }

  void add_variable(const std::string& key, const std::string& handle, DataType type) {
    variables_.push_back({key, handle, type});
  }

  void add_saveable(int id, const std::string& name, const SavedObject::Saveable& saveable) {
    const std::string& save = trace_of(saveable.save);
    const std::string& restore = trace_of(saveable.restore);
    const std::vector<formats::StructureLeaf>& results = nodes_->trace(save).outputs;
    const std::string prefix = nodes_->key_prefix(id);
    Names restored;
    if (name == kTensorsByName) {
      const std::string call = nodes_->add_call(save, {});
      for (size_t k = 0; k < results.size(); ++k) {
        // The path is a name, and for a slice its spec.
        const Names& path = results[k].path;
        require(!path.empty(), "the state of {} has no name", in_quotes(prefix));
        restored.push_back(add_entry(strings({prefix + escaped_name(path[0])}),
                                     strings({path.size() > 1 ? path[1] : ""}), output(call, k),
                                     results[k].type));
      }
    } else {
      // This function takes a key, and gives a name, a slice spec and a tensor for each entry.
      const std::string call =
          nodes_->add_call(save, {constant(Tensor::scalar(prefix + escaped_name(name)))});
      for (size_t k = 0; k + 2 < results.size(); k += 3) {
        restored.push_back(add_entry(output(call, k), output(call, k + 1), output(call, k + 2),
                                     results[k + 2].type));
      }
    }
    restores_.push_back("^" + nodes_->add_call(restore, restored));
  }

  formats::SaverDef finish() {
    // One op restores all the variables, so that they are read side by side.
    Names keys;
    formats::AttrValue types{.is_list = true};
    for (const Variable& variable : variables_) {
      keys.push_back(variable.key);
      types.types.push_back(variable.type);
    }
    NodeDef save{.op = "SaveV2",
                 .inputs = {filename_, strings(keys), strings(Names(keys.size()))},
                 .attrs = {{"dtypes", types}}};
    const std::string restore =
        nodes_->add_node({.op = "RestoreV2", .inputs = save.inputs, .attrs = save.attrs});
    for (size_t k = 0; k < variables_.size(); ++k) {
      const std::string& handle = variables_[k].handle;
      const formats::Attrs attrs = {{"dtype", type_attr(variables_[k].type)}};
      restores_.push_back("^" + nodes_->add_node({.op = "AssignVariableOp",
                                                  .inputs = {handle, output(restore, k)},
                                                  .attrs = attrs}));
      save.inputs.push_back(
          nodes_->add_node({.op = "ReadVariableOp", .inputs = {handle}, .attrs = attrs}));
    }
    saves_.push_back("^" + nodes_->add_node(std::move(save)));
    return {.filename_tensor = filename_,
            .save_tensor = nodes_->add_node({.op = "NoOp", .inputs = saves_}),
            .restore_op = nodes_->add_node({.op = "NoOp", .inputs = restores_})};
  }

 private:
  struct Variable {
    std::string key;
    std::string handle;
    DataType type;
  };

  static std::string output(const std::string& node, size_t k) {
    return fmt::format("{}:{}", node, k);
  }

  const std::string& trace_of(int id) const {
    const Names& traces = nodes_->object(id).traces;
    if (traces.empty()) fail(ErrorCode::DataLoss, "the model's object {} is not a function", id);
    return traces[0];
  }

  std::string constant(const Tensor& value) {
    return nodes_->add_node(
        {.op = "Const",
         .attrs = {{"dtype", type_attr(value.dtype())}, {"value", tensor_attr(value)}}});
  }
  std::string strings(const Names& texts) { return constant(Tensor::of(texts)); }

  // Saves one tensor, and gives the one that is restored in its place.
  std::string add_entry(const std::string& key, const std::string& slice, const std::string& value,
                        DataType type) {
    const formats::Attrs attrs = {{"dtypes", {.is_list = true, .types = {type}}}};
    saves_.push_back(
        "^" + nodes_->add_node(
                  {.op = "SaveV2", .inputs = {filename_, key, slice, value}, .attrs = attrs}));
    return nodes_->add_node({.op = "RestoreV2", .inputs = {filename_, key, slice}, .attrs = attrs});
  }

  ObjectNodes* nodes_;
  std::string filename_;
  std::vector<Variable> variables_;
  Names saves_;
  Names restores_;
};

void add_saver(ObjectNodes& nodes) {
  SaverMaker maker(nodes);
  const std::vector<SavedObject>& objects = nodes.meta().object_graph.objects;
  for (int id = 0; id < std::ssize(objects); ++id) {
    if (objects[id].kind == SavedObject::Kind::Variable) {
      maker.add_variable(nodes.variable_key(id), nodes.tensor_of(id), objects[id].type);
      continue;
    }
    for (const auto& [name, saveable] : objects[id].saveables)
      maker.add_saveable(id, name, saveable);
  }
  // TensorFlow needs the checkpoint's description of its objects, so a variable carries it along.
  const std::string key(formats::kObjectGraphKey);
  maker.add_variable(
      key, nodes.add_node({.op = "VarHandleOp", .attrs = {{"shared_name", text_attr(key)}}}),
      DataType::of(DType::String));
  nodes.meta().saver = maker.finish();
}

}  // namespace

void complete_saver(ObjectNodes& nodes) {
  const auto has_state = [](const SavedObject& object) {
    return object.kind == SavedObject::Kind::Variable || !object.saveables.empty();
  };
  if (nodes.meta().saver) {
    nodes.join_copied_variables();
  } else if (std::ranges::any_of(nodes.meta().object_graph.objects, has_state)) {
    add_saver(nodes);
  }
}

}  // namespace headrace::engine
