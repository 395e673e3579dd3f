#pragma once

// The graph that a TF_Graph and its sessions share. A node never changes once it has been added,
// except that it gains consumers and that more of its shapes may become known.

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "c/graph/function.h"
#include "c/ops/node_types.h"
#include "c/shapes/inference.h"
#include "c/tensor.h"

namespace headrace::c {
struct Graph;
}

struct TF_Operation {
  /// Its attributes include the defaults. Its inputs are set when it is added.
  headrace::formats::NodeDef def;
  const headrace::c::Signature* signature = nullptr;
  headrace::c::Graph* graph = nullptr;
  headrace::c::Types input_types;
  headrace::c::Types output_types;
  std::vector<TF_Output> inputs;
  std::vector<TF_Operation*> control_inputs;

  std::vector<TF_Input> consumers;
  std::vector<TF_Operation*> control_outputs;
  /// One for each output.
  std::vector<headrace::c::Facts> facts;
};

namespace headrace::c {

struct Graph {
  /// Guards all of the graph that can change.
  std::mutex mutex;
  std::vector<std::unique_ptr<TF_Operation>> nodes;
  std::unordered_map<std::string_view, TF_Operation*> by_name;
  Library library;
  int producer = kNewestProducer;
  int min_consumer = 0;

  /// Takes nodes that have been checked, and tells their inputs of them.
  void add(std::vector<std::unique_ptr<TF_Operation>> more);
  /// Throws unless the output is one of this graph's.
  void check(TF_Output output, ErrorCode bad_index = ErrorCode::InvalidArgument) const;
  void check(const TF_Operation* node) const;
  /// A GraphDef with the nodes and the functions from these positions on.
  std::string serialize(size_t first_node, size_t first_function) const;
};

/// Completes the attributes, and works out the types. The node has no inputs yet.
std::unique_ptr<TF_Operation> make_node(formats::NodeDef def, const Signature& signature,
                                        Graph& graph);
/// Throws unless the node's inputs have the types that it takes.
void check_inputs(const TF_Operation& node);
/// Sets the node's facts from those of its inputs. Throws if their shapes cannot fit its op.
void infer_facts(TF_Operation& node, int producer);
/// Whether TensorFlow lets a node have this name.
bool is_node_name(std::string_view name);

/// "x:1".
std::string tensor_name(TF_Output output);
/// The error, with the node's name and op ahead of its message.
Error located(const Error& error, const formats::NodeDef& def);

/// Imports with the default options. The caller holds the graph's mutex.
void import_graph_def(Graph& graph, std::string_view graph_def);

}  // namespace headrace::c

struct TF_Graph {
  std::shared_ptr<headrace::c::Graph> shared = std::make_shared<headrace::c::Graph>();
};
