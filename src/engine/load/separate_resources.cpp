#include "engine/load/separate_resources.h"

#include <algorithm>

#include "base/error.h"
#include "engine/load/attrs.h"
#include "lower/graph/program.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;

constexpr std::string_view kAnonymous = "Anonymous";

bool gives_resource(const NodeDef& call) {
  const auto types = call.attrs.find("Tout");
  return types != call.attrs.end() &&
         std::ranges::any_of(types->second.types, [](formats::DataType type) {
           return type.dtype() == DType::Resource;
         });
}

bool creates_table(std::string_view op) {
  if (op.starts_with(kAnonymous)) op.remove_prefix(kAnonymous.size());
  if (op.ends_with("V2")) op.remove_suffix(2);
  return op == "HashTable" || op == "MutableHashTable" || op == "MutableHashTableOfTensors" ||
         op == "MutableDenseHashTable";
}

bool shares_by_name(const NodeDef& def) {
  // `tf.saved_model.load` ignores the shared name of a fixed table, unless this attribute is set.
  if (def.op == "HashTableV2") {
    const auto flag = def.attrs.find("use_node_name_sharing");
    if (flag == def.attrs.end() || flag->second.bools != std::vector{true}) return false;
  }
  // The key of a resource without a name depends on the name of its node.
  return lower::resource_key(def, "a") == lower::resource_key(def, "b");
}

class Separator {
 public:
  explicit Separator(formats::GraphDef& graph) : graph_(&graph) {}

  /// `label` belongs to this node alone.
  bool separate(NodeDef& def, const std::string& label, int depth) {
    if (const std::string* callee = called_function(def)) {
      return (depth > 0 || gives_resource(def)) && separate_call(def, *callee, label, depth);
    }
    // A variable of the main graph is already told from the others by its node's name.
    const bool creates = creates_table(def.op) || (depth > 0 && def.op == "VarHandleOp");
    if (!creates || shares_by_name(def)) return false;
    if (def.op.starts_with(kAnonymous)) def.op = def.op.substr(kAnonymous.size()) + "V2";
    def.attrs["shared_name"] = text_attr(label);
    return true;
  }

 private:
  // Several objects may be created by one function, so each gets a copy of it.
  bool separate_call(NodeDef& call, const std::string& callee, const std::string& label,
                     int depth) {
    const auto found = graph_->functions.find(callee);
    if (found == graph_->functions.end()) return false;
    copied_nodes_ += 1 + std::ssize(found->second.nodes);
    if (depth > lower::kMaxNesting || copied_nodes_ > lower::kMaxProgramNodes) {
      fail(ErrorCode::ResourceExhausted,
           "the functions that create the model's resources are too many or too deeply nested");
    }
    formats::FunctionDef copy = found->second;
    bool is_changed = false;
    for (NodeDef& def : copy.nodes) {
      is_changed = separate(def, label + "/" + def.name, depth + 1) || is_changed;
    }
    if (!is_changed) return false;
    copy.name = fmt::format("{}_headrace_{}", copy.name, graph_->functions.size());
    call.attrs["f"].functions[0].name = copy.name;
    const std::string name = copy.name;
    graph_->functions[name] = std::move(copy);
    return true;
  }

  formats::GraphDef* graph_;
  int64_t copied_nodes_ = 0;
};

}  // namespace

bool separate_resources(formats::GraphDef& graph, size_t first_node) {
  Separator separator(graph);
  bool is_changed = false;
  for (size_t n = first_node; n < graph.nodes.size(); ++n) {
    NodeDef& def = graph.nodes[n];
    is_changed = separator.separate(def, "headrace/" + def.name, 0) || is_changed;
  }
  return is_changed;
}

}  // namespace headrace::engine
