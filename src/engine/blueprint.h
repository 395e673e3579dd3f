#pragma once

// What to run of a model's file, and under which names. It holds no variable.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/models/model_file.h"
#include "headrace/model.h"
#include "lower/graph/program.h"

namespace headrace::engine {

struct Blueprint {
  std::shared_ptr<const formats::GraphDef> graph;
  /// For messages: `signature "serve"` or `the graph`.
  std::string title = "the graph";
  /// The name of the signature, if this is one just as the model defines it.
  std::optional<std::string> signature;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// By key: the values of inputs that may be left out.
  std::map<std::string, Tensor> defaults;
  std::vector<std::string> targets;
  /// Placeholders with fixed values.
  std::map<std::string, Tensor> constants;

  std::optional<formats::SaverDef> saver;
  /// The nodes to run once, after restoring.
  std::vector<std::string> initializers;
  std::vector<formats::AssetFile> assets;

  /// For a saved function whose inputs' dtypes and shapes decide which trace runs: a blueprint of
  /// each, with the same keys. This one's inputs and outputs then say what holds for them all.
  std::vector<Blueprint> traces;
};

/// The blueprints that may run: its traces, or else itself.
std::span<Blueprint> traces_of(Blueprint& blueprint);
/// Marks the inputs that `program`, which was made from the blueprint, cannot do without.
void mark_required(Blueprint& blueprint, const lower::Program& program);
/// Sets the inputs and outputs of a blueprint that has traces from theirs.
void summarise_traces(Blueprint& blueprint);

/// For a signature of a SavedModel, or else for the tensors that `options` names or implies.
/// `meta` is left without its graph, which `graph` must hold. If there are `traces`, they stand for
/// the signature.
Blueprint make_blueprint(const formats::ModelFile& file, const formats::MetaGraph& meta,
                         std::shared_ptr<const formats::GraphDef> graph, const LoadOptions& options,
                         std::span<const formats::SignatureDef> traces = {});
Blueprint make_blueprint(std::shared_ptr<const formats::GraphDef> graph,
                         const GraphOptions& options);

/// By name: a function that makes the signature's blueprint, or throws if it is malformed.
using SignatureList = std::map<std::string, std::function<Blueprint()>>;
/// The result does not depend on `meta`, and keeps little of it.
SignatureList list_signatures(const formats::ModelFile& file, const formats::MetaGraph& meta,
                              const std::shared_ptr<const formats::GraphDef>& graph);

/// Its feeds are the inputs alone.
lower::Selection selection_of(const Blueprint& blueprint);

/// "x:0" for "x", and any other name as it is.
std::string full_tensor_name(std::string_view name);

}  // namespace headrace::engine
