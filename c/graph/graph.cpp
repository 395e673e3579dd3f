#include "c/graph/graph.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "c/ops/attr_values.h"

namespace headrace::c {
namespace {

formats::Writer versions_of(const Graph& graph) {
  formats::Writer versions;
  if (graph.producer != 0) versions.add_integer(1, graph.producer);
  if (graph.min_consumer != 0) versions.add_integer(2, graph.min_consumer);
  return versions;
}

// The caller holds the graph's mutex.
formats::PartialShape& shape_of(const Graph& graph, TF_Output output) {
  graph.check(output);
  return output.oper->facts[output.index].shape;
}

}  // namespace

void Graph::add(std::vector<std::unique_ptr<TF_Operation>> more) {
  for (std::unique_ptr<TF_Operation>& node : more) {
    node->def.inputs.clear();
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      const TF_Output input = node->inputs[i];
      node->def.inputs.push_back(input.index == 0 ? input.oper->def.name : tensor_name(input));
      input.oper->consumers.push_back({node.get(), i});
    }
    for (TF_Operation* earlier : std::exchange(node->control_inputs, {})) {
      if (!earlier->control_outputs.empty() && earlier->control_outputs.back() == node.get())
        continue;
      node->def.inputs.push_back("^" + earlier->def.name);
      node->control_inputs.push_back(earlier);
      earlier->control_outputs.push_back(node.get());
    }
    by_name.emplace(node->def.name, node.get());
    nodes.push_back(std::move(node));
  }
}

void Graph::check(const TF_Operation* node) const {
  require(
      node != nullptr,
      "an operation is null; TF_GraphOperationByName gives null for a name that the graph lacks");
  if (node->graph != this) fail("node {} belongs to another graph", in_quotes(node->def.name));
}

void Graph::check(TF_Output output, ErrorCode bad_index) const {
  check(output.oper);
  if (output.index >= 0 && output.index < std::ssize(output.oper->output_types)) return;
  fail(bad_index, "node {} has no output {}; it has {}", in_quotes(output.oper->def.name),
       output.index, output.oper->output_types.size());
}

std::string Graph::serialize(size_t first_node, size_t first_function) const {
  // Messages of one type may be joined, so the nodes' weights are copied only once.
  formats::GraphDef part;
  for (size_t i = first_node; i < nodes.size(); ++i) part.nodes.push_back(nodes[i]->def);
  formats::Writer rest;
  library.write(rest, first_function);
  rest.add_message(4, versions_of(*this));
  return formats::serialize(part).append(rest.str());
}

std::unique_ptr<TF_Operation> make_node(formats::NodeDef def, const Signature& signature,
                                        Graph& graph) {
  complete_attrs(signature, def.attrs);
  auto node = std::make_unique<TF_Operation>();
  node->signature = &signature;
  node->graph = &graph;
  node->input_types = types_of(signature.inputs, def.attrs);
  node->output_types = types_of(signature.outputs, def.attrs);
  node->facts.resize(node->output_types.size());
  node->def = std::move(def);
  return node;
}

void check_inputs(const TF_Operation& node) {
  Types given;
  for (const TF_Output input : node.inputs) given.push_back(input.oper->output_types[input.index]);
  check_input_types(given, node.input_types);
}

void infer_facts(TF_Operation& node, int producer) {
  std::vector<const Facts*> inputs;
  inputs.reserve(node.inputs.size());
  for (const TF_Output input : node.inputs) inputs.push_back(&input.oper->facts[input.index]);
  node.facts = infer(node.def, inputs, node.output_types.size(), producer);
}

bool is_node_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.';
  };
  return !name.empty() && is_plain(name[0]) && std::ranges::all_of(name, [&](char c) {
    return is_plain(c) || c == '_' || c == '-' || c == '/' || c == '>';
  });
}

std::string tensor_name(TF_Output output) {
  return fmt::format("{}:{}", output.oper->def.name, output.index);
}

Error located(const Error& error, const formats::NodeDef& def) {
  return {error.code(),
          fmt::format("node {} ({}): {}", in_quotes(def.name), printable(def.op), error.what())};
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

TF_Graph* TF_NewGraph() { return new TF_Graph; }
void TF_DeleteGraph(TF_Graph* graph) { delete graph; }

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  const std::lock_guard lock(graph->shared->mutex);
  const auto found = graph->shared->by_name.find(name);
  return found == graph->shared->by_name.end() ? nullptr : found->second;
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  const std::lock_guard lock(graph->shared->mutex);
  const auto& nodes = graph->shared->nodes;
  return *position < nodes.size() ? nodes[(*position)++].get() : nullptr;
}

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status) {
  const auto rank = [&] {
    const std::lock_guard lock(graph->shared->mutex);
    const formats::PartialShape& shape = shape_of(*graph->shared, output);
    return shape ? static_cast<int>(shape->size()) : -1;
  };
  return guarded(status, rank, -1);
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims,
                            TF_Status* status) {
  guarded(status, [&] {
    const std::lock_guard lock(graph->shared->mutex);
    const formats::PartialShape& shape = shape_of(*graph->shared, output);
    const int64_t rank = shape ? std::ssize(*shape) : -1;
    require(num_dims == rank, "{} has rank {}, not {}", in_quotes(tensor_name(output)), rank,
            num_dims);
    if (shape) std::ranges::copy(*shape, dims);
  });
}

void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int num_dims,
                            TF_Status* status) {
  guarded(status, [&] {
    const std::lock_guard lock(graph->shared->mutex);
    formats::PartialShape& shape = shape_of(*graph->shared, output);
    shape = merged(shape, partial_shape(dims, num_dims));
  });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* proto, TF_Status* status) {
  guarded(status, [&] {
    const std::lock_guard lock(graph->shared->mutex);
    fill(proto, graph->shared->serialize(0, 0));
  });
}

void TF_GraphVersions(TF_Graph* graph, TF_Buffer* proto, TF_Status* status) {
  guarded(status, [&] {
    const std::lock_guard lock(graph->shared->mutex);
    fill(proto, versions_of(*graph->shared).str());
  });
}

void TF_GraphGetOpDef(TF_Graph* graph, const char* op_type, TF_Buffer* proto, TF_Status* status) {
  guarded(status, [&] {
    const std::lock_guard lock(graph->shared->mutex);
    fill(proto, serialize(graph->shared->library.at(op_type)));
  });
}

TF_Buffer* TF_GetAllOpList() {
  const auto list = [] {
    formats::Writer ops;
    for (const std::string& name : op_names()) ops.add_bytes(1, serialize(*find_signature(name)));
    return new_buffer(ops.str());
  };
  return guarded(nullptr, list, nullptr);
}
