#include "engine/load/replace_variables.h"

#include <algorithm>

#include "base/text.h"
#include "engine/load/attrs.h"
#include "lower/graph/functions.h"
#include "lower/graph/source_graph.h"

namespace headrace::engine {
namespace {

using formats::DataType;
using formats::FunctionDef;
using formats::NodeDef;
using lower::Edge;

/// The dtype of the value that now flows where a handle did, by position.
using Handles = std::map<int, DataType>;
using Values = std::map<std::string, Tensor>;

NodeDef constant_node(std::string name, const Tensor& value) {
  return {.name = std::move(name),
          .op = "Const",
          .attrs = {{"dtype", type_attr(value.dtype())}, {"value", tensor_attr(value)}}};
}

// Colocation and inferred shapes speak of handles and of nodes that are gone.
void strip_hints(NodeDef& def) {
  def.device.clear();
  std::erase_if(def.attrs, [](const auto& attr) { return attr.first.starts_with('_'); });
}

void retype(NodeDef& def, const std::string& attr, const Handles& handles) {
  std::vector<DataType>& types = def.attrs[attr].types;
  for (const auto& [position, type] : handles) {
    if (position < std::ssize(types)) types[position] = type;
  }
}

void forget_shapes(NodeDef& def, const Handles& handles) {
  const auto shapes = def.attrs.find("output_shapes");
  for (const auto& [position, type] : handles) {
    if (shapes != def.attrs.end() && position < std::ssize(shapes->second.shapes)) {
      shapes->second.shapes[position].reset();
    }
  }
}

/// Makes values flow where the handles of variables did, through any functions on their way.
class Rewriter {
 public:
  Rewriter(const formats::GraphDef& source, Values variables, formats::GraphDef& result)
      : library_(source), source_(&source), variables_(std::move(variables)), result_(&result) {}

  /// Gives the handles among the function's results, if the nodes are a function's.
  Handles rewrite(std::vector<NodeDef>& nodes, FunctionDef* function, const Handles& arguments) {
    std::map<int, Handles> given;
    const std::vector<NodeDef> originals = nodes;
    lower::SourceGraph graph(originals, function);
    const auto handle_at = [&](const Edge& edge) -> std::optional<DataType> {
      if (edge.kind == Edge::Kind::Control) return std::nullopt;
      const bool is_argument = edge.kind == Edge::Kind::Argument;
      const Handles& handles = is_argument ? arguments : given[edge.node];
      const auto found = handles.find(is_argument ? edge.node : edge.index);
      return found == handles.end() ? std::nullopt : std::optional(found->second);
    };
    std::vector<NodeDef> added;
    for (bool changed = true; changed;) {
      changed = false;
      added.clear();
      for (int n = 0; n < graph.size(); ++n) {
        Handles inputs;
        int position = 0;
        for (const Edge& edge : graph.inputs(n)) {
          if (const std::optional<DataType> type = handle_at(edge)) inputs[position] = *type;
          ++position;
        }
        nodes[n] = originals[n];
        const Handles outputs = rewrite_node(nodes[n], inputs, function != nullptr, added);
        for (const auto& output : outputs) changed = given[n].insert(output).second || changed;
      }
    }
    // The ops that stand in for those on handles all call their output "output".
    const auto rename_port = [&](std::string& name) {
      const Edge edge = graph.edge(name);
      if (edge.port.empty() || nodes[edge.node].op == originals[edge.node].op) return;
      if (!originals[edge.node].op.starts_with("Ref") &&
          !source_->functions.contains(originals[edge.node].op)) {
        name = nodes[edge.node].name + ":output:0";
      }
    };
    Handles results;
    if (function != nullptr) {
      for (int k = 0; k < std::ssize(function->outputs); ++k) {
        std::string& name = function->ret[function->outputs[k].name];
        if (const std::optional<DataType> type = handle_at(graph.edge(name))) results[k] = *type;
        rename_port(name);
      }
      for (NodeDef& def : nodes) {
        for (std::string& input : def.inputs) {
          if (!input.ends_with("/frozen_axis:output:0")) rename_port(input);
        }
      }
    }
    nodes.insert(nodes.end(), added.begin(), added.end());
    return results;
  }

 private:
  // Points `name` at a copy of the function that takes values, and gives its handle results.
  Handles specialise(std::string& name, const Handles& arguments) {
    FunctionDef function = library_.resolve(name);
    for (const auto& [position, type] : arguments) {
      require(position < std::ssize(function.inputs), "\"{}\" is given too many arguments", name);
      function.inputs[position].type = type;
    }
    std::vector<int> types;
    types.reserve(function.inputs.size());
    for (const formats::ArgDef& input : function.inputs) types.push_back(input.type.code);
    const auto [entry, is_new] = specialised_.try_emplace({function.name, types});
    if (is_new) {
      require(++depth_ <= lower::kMaxNesting, "the functions are nested too deeply");
      if (!arguments.empty()) function.name += fmt::format("_frozen_{}", specialised_.size());
      entry->second.name = function.name;
      function.attrs.clear();
      entry->second.results = rewrite(function.nodes, &function, arguments);
      for (const auto& [position, type] : entry->second.results)
        function.outputs[position].type = type;
      result_->functions[entry->second.name] = std::move(function);
      --depth_;
    }
    name = entry->second.name;
    return entry->second.results;
  }

  Handles rewrite_call(NodeDef& def, const Handles& inputs) {
    const bool is_loop = def.op.ends_with("While");
    const bool has_selector = def.op.ends_with("If") || def.op.ends_with("Case");
    Handles arguments;
    for (const auto& [position, type] : inputs) {
      if (position > 0 || !has_selector) arguments[position - (has_selector ? 1 : 0)] = type;
    }
    Handles results;
    for (auto& [name, attr] : def.attrs) {
      for (formats::FunctionRef& function : attr.functions) {
        results.merge(specialise(function.name, arguments));
      }
    }
    if (is_loop) results = arguments;
    if (!arguments.empty()) retype(def, is_loop ? "T" : "Tin", arguments);
    if (!is_loop && !results.empty()) retype(def, "Tout", results);
    forget_shapes(def, results);
    return results;
  }

  static void rewrite_gather(NodeDef& def, DataType type, bool in_function,
                             std::vector<NodeDef>& added) {
    def.attrs["Tparams"] = type_attr(type);
    def.attrs.erase("dtype");
    def.attrs.erase("validate_indices");
    if (def.op == "ResourceGatherNd") {
      def.op = "GatherNd";
      return;
    }
    require(def.inputs.size() >= 2, "node \"{}\" lacks its indices", def.name);
    const auto batch = def.attrs.find("batch_dims");
    const bool has_batch = batch != def.attrs.end() && !batch->second.ints.empty();
    NodeDef& axis = added.emplace_back(constant_node(
        def.name + "/frozen_axis", Tensor::scalar<int64_t>(has_batch ? batch->second.ints[0] : 0)));
    // The control edge puts the constant in the same loop as the gather.
    axis.inputs = {"^" + def.inputs[1].substr(0, def.inputs[1].find(':'))};
    if (in_function) axis.inputs.clear();
    def.inputs.insert(def.inputs.begin() + 2, axis.name + (in_function ? ":output:0" : ""));
    def.attrs["Taxis"] = type_attr(DType::I64);
    def.op = "GatherV2";
  }

  static void keep_only_order(NodeDef& def, NodeDef replacement, bool in_function) {
    for (const std::string& input : def.inputs) {
      if (input.starts_with('^')) {
        replacement.inputs.push_back(input);
      } else if (!in_function) {
        replacement.inputs.push_back("^" + input.substr(0, input.find(':')));
      }
    }
    def = std::move(replacement);
  }

  // Gives the handles among the node's outputs.
  Handles rewrite_node(NodeDef& def, const Handles& inputs, bool in_function,
                       std::vector<NodeDef>& added) {
    strip_hints(def);
    const std::string op = def.op;
    if (op.find("Table") != std::string::npos) {
      fail(ErrorCode::Unimplemented,
           "a frozen graph cannot hold the lookup table of node {}; use the model as it is, which "
           "runs just as fast",
           in_quotes(def.name));
    }
    if (lower::is_variable_op(op)) {
      const auto value = variables_.find(lower::resource_key(def, def.name));
      require(value != variables_.end(), "variable {} has no value", in_quotes(def.name));
      keep_only_order(def, constant_node(def.name, value->second), in_function);
      return op == "VarHandleOp" ? Handles{{0, DataType::of(value->second.dtype())}} : Handles{};
    }
    if (op == "VarIsInitializedOp" || op == "IsVariableInitialized") {
      keep_only_order(def, constant_node(def.name, Tensor::scalar(true)), in_function);
      return {};
    }
    if (source_->functions.contains(op)) return specialise(def.op, inputs);
    const auto calls = [](const auto& attr) { return !attr.second.functions.empty(); };
    if (std::ranges::any_of(def.attrs, calls)) return rewrite_call(def, inputs);

    const auto is = [&](std::string_view name) { return lower::is_op_or_ref(def, name); };
    const bool passes_on = is("Identity") || is("Enter") || is("Exit") || is("NextIteration") ||
                           is("Merge") || is("Switch");
    if (passes_on && op.starts_with("Ref")) def.op = op.substr(3);
    if (inputs.empty()) return {};
    const DataType type = inputs.begin()->second;
    if (passes_on) {
      def.attrs["T"] = type_attr(type);
      return is("Switch") ? Handles{{0, type}, {1, type}} : Handles{{0, type}};
    }
    if (op == "IdentityN") {
      retype(def, "T", inputs);
      return inputs;
    }
    if (op == "ReadVariableOp" || op == "VariableShape") {
      def.op = op == "VariableShape" ? "Shape" : "Identity";
      def.attrs.erase("dtype");
      def.attrs["T"] = type_attr(type);
    } else if (op == "ResourceGather" || op == "ResourceGatherNd") {
      rewrite_gather(def, type, in_function, added);
    } else if (op == "DisableCopyOnRead") {
      keep_only_order(def, {.name = def.name, .op = "NoOp"}, in_function);
    } else {
      fail(ErrorCode::Unimplemented,
           "node {} ({}) needs a variable, which a frozen graph cannot hold", in_quotes(def.name),
           op);
    }
    return {};
  }

  struct Specialised {
    std::string name;
    Handles results;
  };

  lower::Library library_;
  const formats::GraphDef* source_;
  Values variables_;
  formats::GraphDef* result_;
  std::map<std::pair<std::string, std::vector<int>>, Specialised> specialised_;
  int depth_ = 0;
};

}  // namespace

void replace_variables(const formats::GraphDef& source, std::map<std::string, Tensor> variables,
                       formats::GraphDef& graph) {
  Rewriter(source, std::move(variables), graph).rewrite(graph.nodes, nullptr, {});
}

}  // namespace headrace::engine
