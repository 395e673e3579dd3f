#include "engine/load/freeze.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/text.h"
#include "engine/load/attrs.h"
#include "engine/load/replace_variables.h"
#include "lower/graph/source_graph.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;
using lower::Edge;

// A key as a name that TensorFlow accepts for a node.
std::string node_name(std::string key) {
  if (key.ends_with(":0")) key.resize(key.size() - 2);
  const auto is_alphanumeric = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0;
  };
  std::ranges::replace_if(
      key,
      [&](char c) {
        return !is_alphanumeric(c) && std::string_view("._-/").find(c) == std::string_view::npos;
      },
      '_');
  return !key.empty() && is_alphanumeric(key[0]) ? key : "x" + key;
}

/// Copies the nodes that the outputs need, between placeholders and ends that bear the keys.
class Cutter {
 public:
  explicit Cutter(const Instance& instance)
      : instance_(&instance), source_(instance.blueprint().graph->nodes, nullptr) {}

  std::vector<NodeDef> run() {
    const Blueprint& blueprint = instance_->blueprint();
    for (const TensorSpec& input : blueprint.inputs) add_placeholder(input);
    std::vector<std::string> ends;
    ends.reserve(blueprint.outputs.size());
    for (const TensorSpec& output : blueprint.outputs)
      ends.push_back(claim(node_name(output.name)));
    for (const auto& [tensor, value] : instance_->state().fixed_feeds())
      fixed_[port_of(tensor)] = value;
    for (size_t i = 0; i < ends.size(); ++i) add_end(blueprint.outputs[i], ends[i]);
    while (!pending_.empty()) {
      const int node = pending_.back();
      pending_.pop_back();
      NodeDef def = source_[node];
      const std::string key = lower::resource_key(def, def.name);
      def.name = names_.at(node);
      if (lower::is_variable_op(def.op)) name_variable(def, key);
      def.inputs = renamed(def.inputs);
      copies_[node] = std::move(def);
    }
    for (auto& [node, def] : copies_) nodes_.push_back(std::move(def));
    nodes_.insert(nodes_.end(), ends_.begin(), ends_.end());
    return std::move(nodes_);
  }

 private:
  using Port = std::pair<int, int>;

  Port port_of(const std::string& tensor) const {
    const Edge edge = source_.edge(tensor);
    return {edge.node, edge.index};
  }

  std::string claim(std::string name) {
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  static void name_variable(NodeDef& def, const std::string& key) {
    def.attrs.erase("container");
    def.attrs["shared_name"] = text_attr(key);
  }

  void add_placeholder(const TensorSpec& input) {
    if (!input.dtype) fail("the graph does not give the dtype of input {}", in_quotes(input.name));
    NodeDef def{.name = claim(node_name(input.name)),
                .op = "Placeholder",
                .attrs = {{"dtype", type_attr(*input.dtype)}, {"shape", shape_attr(input.shape)}}};
    fed_[port_of(input.tensor)] = def.name;
    nodes_.push_back(std::move(def));
  }

  void add_end(const TensorSpec& output, const std::string& name) {
    const Port port = port_of(output.tensor);
    if (!output.dtype) {
      // With no dtype for an Identity, the node itself takes the name.
      require(port.second == 0 && !names_.contains(port.first),
              "the graph does not give the dtype of output {}", in_quotes(output.name));
      names_[port.first] = name;
      pending_.push_back(port.first);
      return;
    }
    std::vector<std::string> inputs = {output.tensor};
    for (const std::string& target : instance_->blueprint().targets) {
      inputs.push_back("^" + source_[source_.edge(target).node].name);
    }
    ends_.push_back({.name = name,
                     .op = "Identity",
                     .inputs = renamed(inputs),
                     .attrs = {{"T", type_attr(*output.dtype)}}});
  }

  // A placeholder with a fixed value becomes a constant, or a variable for `replace_variables`.
  void add_fixed(Port port, const Tensor& value) {
    NodeDef def{.name = claim(source_[port.first].name)};
    if (value.dtype() == DType::Resource) {
      const auto* state = dynamic_cast<const lower::State*>(objects_of(value)[0].get());
      if (state == nullptr)
        fail(ErrorCode::Unimplemented, "a frozen graph cannot hold {}", in_quotes(def.name));
      def.op = "VarHandleOp";
      name_variable(def, state->name);
    } else {
      def.op = "Const";
      def.attrs = {{"dtype", type_attr(value.dtype())}, {"value", tensor_attr(value)}};
    }
    fed_[port] = def.name;
    nodes_.push_back(std::move(def));
  }

  std::vector<std::string> renamed(const std::vector<std::string>& inputs) {
    std::vector<std::string> names;
    for (const std::string& input : inputs) {
      const Edge edge = source_.edge(input);
      const Port port{edge.node, edge.index};
      const bool is_control = edge.kind == Edge::Kind::Control;
      if (fixed_.contains(port) && !fed_.contains(port)) add_fixed(port, fixed_.at(port)->tensor());
      if (fed_.contains(port)) {
        if (!is_control) names.push_back(fed_.at(port));
        continue;
      }
      if (!names_.contains(edge.node)) {
        names_[edge.node] = claim(source_[edge.node].name);
        pending_.push_back(edge.node);
      }
      const std::string& name = names_.at(edge.node);
      names.push_back(is_control        ? "^" + name
                      : edge.index == 0 ? name
                                        : fmt::format("{}:{}", name, edge.index));
    }
    return names;
  }

  const Instance* instance_;
  lower::SourceGraph source_;
  std::set<std::string> taken_;
  std::map<Port, ConstantPtr> fixed_;
  std::map<Port, std::string> fed_;
  std::map<int, std::string> names_;
  std::vector<int> pending_;
  std::vector<NodeDef> nodes_;
  std::map<int, NodeDef> copies_;
  std::vector<NodeDef> ends_;
};

}  // namespace

formats::GraphDef frozen_graph(Instance& instance) {
  if (!instance.blueprint().traces.empty()) {
    fail(ErrorCode::FailedPrecondition,
         "{} has several traces, and a frozen graph holds one; `headrace show` lists their names",
         instance.blueprint().title);
  }
  if (const std::set<std::string>& written = instance.written_variables(); !written.empty()) {
    fail(ErrorCode::FailedPrecondition, "{} cannot be frozen, because it writes the variables {}",
         instance.blueprint().title, quoted_list(std::vector(written.begin(), written.end())));
  }
  std::map<std::string, Tensor> variables;
  for (ModelState::StateValue& variable : instance.state().state_values()) {
    if (variable.state->role != lower::State::Role::Variable) continue;
    variables[variable.state->name] = std::move(variable.value);
  }
  const formats::GraphDef& source = *instance.blueprint().graph;
  formats::GraphDef graph{.nodes = Cutter(instance).run(), .producer = source.producer};
  replace_variables(source, std::move(variables), graph);
  return graph;
}

}  // namespace headrace::engine
