// Adds the nodes of a GraphDef to a graph. They are made and checked apart from it, and join it
// only when nothing can fail any more.

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_set>

#include "base/text.h"
#include "c/graph/graph.h"

using namespace headrace;
using namespace headrace::c;
using formats::NodeDef;

namespace {

/// The index by which a node is named as a control input.
constexpr int kControl = -1;
/// A node's name and an index.
using Port = std::pair<std::string, int>;

}  // namespace

struct TF_ImportGraphDefOptions {
  std::string prefix;
  bool uniquifies_names = false;
  bool uniquifies_prefix = false;
  std::string default_device;
  std::map<Port, TF_Output> replacements;
  std::vector<TF_Operation*> control_inputs;
  std::vector<Port> wanted_outputs;
  std::vector<std::string> wanted_nodes;
};

struct TF_ImportGraphDefResults {
  std::vector<TF_Output> outputs;
  std::vector<TF_Operation*> nodes;
  /// The replacements that named nothing, and the same as C's arrays.
  std::vector<Port> missing;
  std::vector<const char*> missing_names;
  std::vector<int> missing_indices;
};

namespace {

Port port_of(std::string_view input) {
  if (input.starts_with('^')) return {std::string(input.substr(1)), kControl};
  const size_t colon = input.rfind(':');
  int index = 0;
  const char* end = input.data() + input.size();
  if (colon == std::string_view::npos) return {std::string(input), 0};
  const auto [stop, error] = std::from_chars(input.data() + colon + 1, end, index);
  if (error != std::errc() || stop != end || index < 0) return {std::string(input), 0};
  return {std::string(input.substr(0, colon)), index};
}

class Importer {
 public:
  Importer(Graph& graph, const TF_ImportGraphDefOptions& options)
      : graph_(&graph), options_(&options), library_(graph.library) {}

  TF_ImportGraphDefResults run(std::string_view graph_def) {
    parsed("GraphDef", [&] { read(graph_def); });
    for (const auto& [port, output] : options_->replacements) {
      if (port.second == kControl) {
        graph_->check(output.oper);
      } else {
        graph_->check(output);
      }
    }
    for (const TF_Operation* node : options_->control_inputs) graph_->check(node);
    choose_names();
    nodes_.resize(defs_.size());
    const std::vector<int> order = ordered();
    for (const auto step : {&Importer::make, &Importer::connect}) {
      for (const int n : order) {
        try {
          (this->*step)(n);
        } catch (const Error& error) {
          throw located(error, defs_[n]);
        }
      }
    }
    TF_ImportGraphDefResults found = results();

    std::vector<std::unique_ptr<TF_Operation>> added;
    added.reserve(order.size());
    for (const int n : order) added.push_back(std::move(nodes_[n]));
    graph_->library = std::move(library_);
    graph_->producer = std::min(graph_->producer, producer_);
    graph_->min_consumer = std::max(graph_->min_consumer, min_consumer_);
    graph_->add(std::move(added));
    return found;
  }

 private:
  void read(std::string_view graph_def) {
    for (formats::Reader in(graph_def); in.next();) {
      if (in.field() == 1) defs_.push_back(formats::parse_node_def(in.bytes()));
      if (in.field() != 2 && in.field() != 4) continue;
      const bool is_library = in.field() == 2;
      for (formats::Reader part = in.message(); part.next();) {
        if (is_library && part.field() == 1) library_.add(std::make_shared<Function>(part.bytes()));
        if (!is_library && part.field() == 1) producer_ = part.small_integer();
        if (!is_library && part.field() == 2) min_consumer_ = part.small_integer();
      }
    }
    for (int n = 0; n < std::ssize(defs_); ++n) {
      const std::string& name = defs_[n].name;
      if (!positions_.emplace(name, n).second) fail("two nodes are named {}", in_quotes(name));
      if (!is_node_name(name)) fail("a node cannot be named {}", in_quotes(name));
    }
  }

  // A name is taken by a node, and also by a scope: "a/b" takes "a".
  static void take(std::unordered_set<std::string>& taken, std::string_view name) {
    for (size_t end = name.size(); end != std::string_view::npos && end > 0;
         end = name.rfind('/', end - 1))
      taken.emplace(name.substr(0, end));
  }

  void choose_names() {
    std::unordered_set<std::string> existing;
    std::unordered_set<std::string> own;
    if (options_->uniquifies_names || options_->uniquifies_prefix) {
      for (const auto& node : graph_->nodes) take(existing, node->def.name);
      for (const NodeDef& def : defs_) take(own, def.name);
    }
    const auto unique = [&](const std::string& name) {
      std::string result = name;
      for (int n = 1; existing.contains(result) || (n > 1 && own.contains(result)); ++n)
        result = fmt::format("{}_{}", name, n);
      own.insert(result);
      return result;
    };
    prefix_ = options_->prefix;
    if (prefix_.ends_with('/')) prefix_.pop_back();
    if (!prefix_.empty()) {
      if (!is_node_name(prefix_)) fail("{} cannot be a prefix of names", in_quotes(prefix_));
      prefix_ = (options_->uniquifies_prefix ? unique(prefix_) : prefix_) + "/";
    }
    for (const NodeDef& def : defs_) {
      names_.push_back(prefix_.empty() && options_->uniquifies_names ? unique(def.name)
                                                                     : prefix_ + def.name);
      if (graph_->by_name.contains(names_.back()))
        fail("the graph has a node named {} already", in_quotes(names_.back()));
    }
  }

  int position_of(const std::string& name) const {
    const auto found = positions_.find(name);
    if (found == positions_.end()) fail("the GraphDef has no node named {}", in_quotes(name));
    return found->second;
  }

  // Each node follows its inputs, but for the one that closes a loop, and otherwise keeps its
  // place.
  std::vector<int> ordered() const {
    std::vector<std::vector<int>> consumers(defs_.size());
    std::vector<int> waiting(defs_.size());
    std::set<int> ready;
    for (int n = 0; n < std::ssize(defs_); ++n) {
      for (const std::string& input : defs_[n].inputs) {
        const Port port = port_of(input);
        if (options_->replacements.contains(port)) continue;
        if (!positions_.contains(port.first))
          fail("node {} has the unknown input {}", in_quotes(defs_[n].name), in_quotes(input));
        const int source = position_of(port.first);
        if (defs_[n].op.ends_with("Merge") && defs_[source].op.ends_with("NextIteration")) continue;
        consumers[source].push_back(n);
        ++waiting[n];
      }
      if (waiting[n] == 0) ready.insert(n);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value());
      for (const int consumer : consumers[order.back()]) {
        if (--waiting[consumer] == 0) ready.insert(consumer);
      }
    }
    require(order.size() == defs_.size(), "{} nodes lie in or after a cycle",
            defs_.size() - order.size());
    return order;
  }

  void make(int n) {
    NodeDef def{names_[n], defs_[n].op, {}, defs_[n].device, std::move(defs_[n].attrs)};
    if (def.device.empty()) def.device = options_->default_device;
    if (const auto frame = def.attrs.find("frame_name"); frame != def.attrs.end()) {
      for (std::string& name : frame->second.strings) name.insert(0, prefix_);
    }
    if (const auto groups = def.attrs.find("_class"); groups != def.attrs.end()) {
      constexpr std::string_view kMark = "loc:@";
      for (std::string& group : groups->second.strings) {
        const auto found =
            positions_.find(group.starts_with(kMark) ? group.substr(kMark.size()) : "");
        if (found != positions_.end()) group = std::string(kMark) + names_[found->second];
      }
    }
    const Signature& signature = library_.at(def.op);
    nodes_[n] = make_node(std::move(def), signature, *graph_);
  }

  TF_Output output_at(const Port& port) {
    if (const auto found = options_->replacements.find(port);
        found != options_->replacements.end()) {
      used_.insert(port);
      return found->second;
    }
    const TF_Output output{nodes_[position_of(port.first)].get(), port.second};
    if (port.second != kControl) graph_->check(output);
    return output;
  }

  void connect(int n) {
    TF_Operation& node = *nodes_[n];
    bool follows_imported_node = false;
    for (const std::string& input : defs_[n].inputs) {
      const Port port = port_of(input);
      const TF_Output source = output_at(port);
      follows_imported_node = follows_imported_node || !options_->replacements.contains(port);
      if (port.second == kControl) {
        node.control_inputs.push_back(source.oper);
      } else {
        require(node.control_inputs.empty(), "a control input comes before a tensor");
        node.inputs.push_back(source);
      }
    }
    if (!follows_imported_node)
      std::ranges::copy(options_->control_inputs, std::back_inserter(node.control_inputs));
    check_inputs(node);
    try {
      infer_facts(node, std::min(graph_->producer, producer_));
    } catch (const Error&) {
      // Its shapes stay unknown. If it ever runs, the op will say what does not fit.
    }
    apply_recorded_shapes(node);
  }

  // A file may hold the shapes that were known when it was written.
  static void apply_recorded_shapes(TF_Operation& node) {
    const auto recorded = node.def.attrs.extract("_output_shapes");
    if (recorded.empty()) return;
    const std::vector<formats::PartialShape>& shapes = recorded.mapped().shapes;
    for (size_t k = 0; k < std::min(shapes.size(), node.facts.size()); ++k) {
      if (can_merge(node.facts[k].shape, shapes[k]))
        node.facts[k].shape = merged(node.facts[k].shape, shapes[k]);
    }
  }

  TF_ImportGraphDefResults results() {
    TF_ImportGraphDefResults found;
    for (const auto& [port, output] : options_->replacements) {
      const auto source = positions_.find(port.first);
      const bool exists = source != positions_.end() &&
                          port.second < std::ssize(nodes_[source->second]->output_types);
      if (!exists && !used_.contains(port)) found.missing.push_back(port);
    }
    for (const Port& port : options_->wanted_outputs) found.outputs.push_back(output_at(port));
    for (const std::string& name : options_->wanted_nodes)
      found.nodes.push_back(nodes_[position_of(name)].get());
    return found;
  }

  Graph* graph_;
  const TF_ImportGraphDefOptions* options_;
  Library library_;
  int producer_ = 0;
  int min_consumer_ = 0;
  std::string prefix_;
  /// These three are in the GraphDef's order.
  std::vector<NodeDef> defs_;
  std::vector<std::string> names_;
  std::vector<std::unique_ptr<TF_Operation>> nodes_;
  /// By the GraphDef's names.
  std::unordered_map<std::string, int> positions_;
  std::set<Port> used_;
};

TF_ImportGraphDefResults import_into(TF_Graph* graph, const TF_Buffer* proto,
                                     const TF_ImportGraphDefOptions* options) {
  const TF_ImportGraphDefOptions defaults;
  const std::lock_guard lock(graph->shared->mutex);
  return Importer(*graph->shared, options == nullptr ? defaults : *options).run(bytes_of(proto));
}

}  // namespace

void headrace::c::import_graph_def(Graph& graph, std::string_view graph_def) {
  Importer(graph, {}).run(graph_def);
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* proto,
                            const TF_ImportGraphDefOptions* options, TF_Status* status) {
  guarded(status, [&] { import_into(graph, proto, options); });
}

void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* proto,
                                             const TF_ImportGraphDefOptions* options,
                                             TF_Output* outputs, int num_outputs,
                                             TF_Status* status) {
  guarded(status, [&] {
    const int wanted = options == nullptr ? 0 : TF_ImportGraphDefOptionsNumReturnOutputs(options);
    require(num_outputs == wanted && (wanted == 0 || outputs != nullptr),
            "the options ask for {} outputs, but there is room for {}", wanted,
            outputs == nullptr ? 0 : num_outputs);
    std::ranges::copy(import_into(graph, proto, options).outputs, outputs);
  });
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* proto,
                                                            const TF_ImportGraphDefOptions* options,
                                                            TF_Status* status) {
  const auto import = [&] {
    auto results = std::make_unique<TF_ImportGraphDefResults>(import_into(graph, proto, options));
    for (const auto& [name, index] : results->missing) {
      results->missing_names.push_back(name.c_str());
      results->missing_indices.push_back(index);
    }
    return results.release();
  };
  return guarded(status, import, nullptr);
}

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new TF_ImportGraphDefOptions; }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  options->prefix = prefix;
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options,
                                              unsigned char yes) {
  options->uniquifies_names = yes != 0;
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options,
                                               unsigned char yes) {
  options->uniquifies_prefix = yes != 0;
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options,
                                              const char* device) {
  options->default_device = device;
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name,
                                             int index, TF_Output replacement) {
  options->replacements[{name, index}] = replacement;
}

void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options,
                                                    const char* name, TF_Operation* replacement) {
  options->replacements[{name, kControl}] = {replacement, kControl};
}

void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options,
                                                  TF_Operation* node) {
  options->control_inputs.push_back(node);
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name,
                                             int index) {
  options->wanted_outputs.emplace_back(name, index);
}

void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options,
                                                const char* name) {
  options->wanted_nodes.emplace_back(name);
}

int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options) {
  return static_cast<int>(options->wanted_outputs.size());
}

int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options) {
  return static_cast<int>(options->wanted_nodes.size());
}

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count,
                                           TF_Output** outputs) {
  *count = static_cast<int>(results->outputs.size());
  *outputs = results->outputs.data();
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** nodes) {
  *count = static_cast<int>(results->nodes.size());
  *nodes = results->nodes.data();
}

void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results,
                                                        int* count, const char*** names,
                                                        int** indices) {
  *count = static_cast<int>(results->missing.size());
  *names = results->missing_names.data();
  *indices = results->missing_indices.data();
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results) { delete results; }
