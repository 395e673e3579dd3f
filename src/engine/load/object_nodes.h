#pragma once

// TensorFlow 2 saves a model twice: as Python objects, which `tf.saved_model.load` reads, and as a
// main graph, which headrace runs. This finds the tensor of the main graph that stands for each
// object, and adds the nodes that the graph lacks.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/models/saved_model.h"

namespace headrace::engine {

class ObjectNodes {
 public:
  explicit ObjectNodes(formats::MetaGraph& meta);

  formats::MetaGraph& meta() const { return *meta_; }
  /// These throw DataLoss if the file has no such thing.
  const formats::SavedObject& object(int id) const;
  const formats::ConcreteFunction& trace(const std::string& name) const;
  const formats::FunctionDef& function(const std::string& name) const;

  /// The handle of a variable or a table, or the value of a constant or an asset's path.
  std::string tensor_of(int id);
  /// How the keys of an object's entries in the checkpoint start.
  std::string key_prefix(int id) const;
  std::string variable_key(int id) const { return key_prefix(id) + "VARIABLE_VALUE"; }

  /// Gives the new node a name, and returns that.
  std::string add_node(formats::NodeDef def);
  /// Calls a trace with `inputs`, and then the objects that it has captured.
  std::string add_call(const std::string& name, std::vector<std::string> inputs);

  /// Keras 3 may save a graph that restores a copy of each variable, and computes with the
  /// original, which then has no value. This makes the two one variable.
  void join_copied_variables();

 private:
  using Names = std::map<std::string, std::string>;
  /// The last step of the path by which the checkpoint names an object.
  struct Step {
    int parent = 0;
    std::string name;
    /// For an optimiser's slot, whose parent is the original variable.
    std::optional<int> optimizer;
  };

  void find_captured(const std::vector<formats::NodeDef>& nodes, const Names* arguments, int depth);
  void find_steps();
  std::string path_of(int id, int depth) const;
  const formats::NodeDef* restore_node() const;
  /// By checkpoint key: the handle that the file's restore op puts the entry into.
  const Names& restored_handles();
  std::string variable_handle(int id);
  std::string resource_handle(int id);

  formats::MetaGraph* meta_;
  bool has_own_saver_;
  std::map<int, std::string> tensors_;
  std::map<int, Step> steps_;
  std::optional<Names> restored_;
  std::set<std::string> searched_functions_;
  int creating_ = 0;
};

/// A name as a part of a checkpoint's key.
std::string escaped_name(std::string_view name);

}  // namespace headrace::engine
