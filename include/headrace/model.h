#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/error.h"
#include "headrace/precision.h"
#include "headrace/tensor.h"
#include "headrace/variable.h"

namespace headrace {

namespace engine {
class Instance;
}

/// An input or an output, as far as the model's file describes it.
struct TensorSpec {
  /// Its key in `Model::run`.
  std::string name;
  /// No value where a GraphDef does not say.
  std::optional<DType> dtype;
  /// No value for an unknown rank; -1 for an unknown extent.
  std::optional<Shape> shape;
  /// The graph's name for it, such as "x:0".
  std::string tensor;
  /// False for an input that may be left out.
  bool required = true;
  /// Another key that an input answers to, or empty. The parts of sparse and ragged inputs have
  /// one.
  std::string alias;
};

/// Runs the ops that headrace lacks. Both functions may be called on any thread that calls the
/// model, and their exceptions pass through unchanged.
struct Fallback {
  struct Output {
    std::string name;
    int count = 1;  ///< The length of a list output.
  };
  struct Description {
    std::vector<Output> outputs;
    bool is_stateful = false;
  };
  /// Called at load with a serialised NodeDef, once for each node that will be passed to `run`.
  std::function<Description(const std::string& node)> describe;
  /// Runs a serialised NodeDef. `library` is a serialised GraphDef that holds the functions which
  /// the node names, or is empty. The inputs are valid only during the call, and are read-only.
  std::function<std::vector<Tensor>(const std::string& node, const std::string& library,
                                    std::span<const Tensor> inputs)>
      run;
  /// Op types to pass to `run` although headrace has them.
  std::vector<std::string> ops;

  /// A scalar of dtype Resource or Variant that stands for an object of the fallback's own. It may
  /// be fed to a model, but only the fallback's ops can use it.
  static Tensor wrap(DType dtype, std::shared_ptr<void> object);
  /// The object that `wrap` was given. Any other resource or variant is Unimplemented.
  static std::shared_ptr<void> unwrap(const Tensor& handle);
};

struct LoadOptions {
  /// For a SavedModel: a signature, a saved function ("encoder.call") or one trace of a function
  /// ("encoder.call#0"). The default also picks the only signature of a model that has just one.
  std::string signature = "serving_default";
  /// For a SavedModel. By default its only tag set, or else {"serve"}.
  std::optional<std::vector<std::string>> tags;
  /// Names of tensors ("x" and "x:0" alike) or, for a SavedModel, keys of its signature. By default
  /// the signature's, or a GraphDef's placeholders and ends.
  std::optional<std::vector<std::string>> inputs;
  std::optional<std::vector<std::string>> outputs;
  /// The most threads that a call may use; 0 for the process's whole budget.
  int threads = 0;
  /// Without it, a model that needs an op which headrace lacks is refused with Unimplemented.
  std::optional<Fallback> fallback;
  /// Whether the graph may read through the links in its folder, wherever they lead. Without it, a
  /// link must lead into the model's folder, or into the one that the model's own file leads to.
  bool follow_links = false;
  Precision precision = Precision::Original;
  /// The layers that `precision` leaves alone. Each is one or more whole parts of a node's name:
  /// "dense_2", or "encoder/layer_0". One that the model lacks is refused with NotFound.
  std::vector<std::string> keep = {};
};

/// What to run of a GraphDef that is held in memory, such as the trace of a tf.function.
struct GraphOptions {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Nodes that run at each call, though no output needs them.
  std::vector<std::string> targets;
  /// Nodes that run once, before any call, such as those that fill tables.
  std::vector<std::string> initializers;
  /// The keys of the inputs and of the outputs, if they are not to be the tensors' names.
  std::vector<std::string> input_keys;
  std::vector<std::string> output_keys;
  /// Placeholders with a fixed value. A tensor that has an owner is kept, not copied.
  std::map<std::string, Tensor> constants;
  /// Placeholders of resource type, and the variable that each stands for.
  std::map<std::string, Variable> variables;
  /// Placeholders of resource type that become variables of the model's own, and their first
  /// values. One that the model never writes is a constant.
  std::map<std::string, Tensor> own_variables;
  int threads = 0;
  std::optional<Fallback> fallback;
  /// As in LoadOptions.
  Precision precision = Precision::Original;
  std::vector<std::string> keep = {};
};

struct RunOptions {
  /// Asked now and then during a long call, on the calling thread. True ends the call with a
  /// Cancelled error, and leaves the variables as they were.
  std::function<bool()> interrupted;
  /// If false, an input need not have the shape that the signature declares, as in TensorFlow
  /// Serving. The ops still refuse shapes that they cannot work on.
  bool checks_shapes = true;
};

using NamedTensors = std::map<std::string, Tensor>;

/// A loaded model. Any number of threads may call it at once, and it does not depend on its files.
/// Copies share everything. Every failure that a model or an input can cause is an Error.
class Model {
 public:
  /// Loads a SavedModel folder, or a GraphDef in binary or text form.
  explicit Model(const std::filesystem::path& path, const LoadOptions& options = {});
  static Model from_graph_def(std::string_view graph_def, const GraphOptions& options);

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The op types that the fallback runs, sorted.
  const std::vector<std::string>& fallback_ops() const;
  /// The nodes that the calls so far have run in the precision that was asked for, sorted.
  std::vector<std::string> reduced_layers() const;

  /// The names of all the signatures in the model's file, sorted. A GraphDef has none.
  std::vector<std::string> signature_names() const;
  /// A model that runs that signature on the same weights, variables and tables as this one. The
  /// first request for a name prepares it, and throws if headrace cannot run it. If the signature
  /// writes variables that were constants so far, that request waits for the calls in flight.
  Model signature(const std::string& name) const;

  /// An input of another numeric dtype is converted if its values fit. Inputs are neither written
  /// nor kept, and the results are the caller's own.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options = {}) const;
  /// The same, in the order of `inputs()` and `outputs()`. An undefined tensor leaves an input out.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const RunOptions& options = {}) const;
  /// The position in `inputs()` of a key. Throws an error that lists the keys.
  int input_index(std::string_view key) const;

  /// Compiles for inputs of these shapes, as the first call would, but runs nothing. A model of
  /// several stages still compiles the later ones when a call reaches them.
  void prepare(std::span<const Tensor> inputs) const;
  /// Whether calls may be joined along the first axis of every input, and their outputs cut apart
  /// again. It is true only where the graph proves that each row of each output follows from that
  /// row of the inputs alone, and that a call changes nothing. The answer holds for any values in
  /// the shapes of `inputs`, with from 1 to `most_rows` rows.
  bool rows_are_independent(std::span<const Tensor> inputs, int64_t most_rows) const;

  /// Rewinds the stateful random ops to their seeds, as `tf.random.set_seed` does.
  void reset_random() const;

  /// Writes the variables as a checkpoint that TensorFlow restores, under the keys that they were
  /// loaded from.
  void save_checkpoint(const std::filesystem::path& prefix) const;
  /// Writes a GraphDef with constants for variables, whose placeholders and ends are named after
  /// the keys. Refuses a model that writes its variables or uses lookup tables.
  void freeze(const std::filesystem::path& path) const;

  /// The model and the current values of its variables, for `deserialize`. The copy runs the same
  /// signature, offers the others too, and shares no state with this model.
  std::string serialize() const;
  static Model deserialize(std::string_view bytes, std::optional<Fallback> fallback = {});

 private:
  explicit Model(std::shared_ptr<engine::Instance> instance);
  std::shared_ptr<engine::Instance> instance_;
};

struct SignatureInfo {
  /// Empty for a GraphDef.
  std::string name;
  std::string method;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The op types that it needs and headrace lacks, sorted.
  std::vector<std::string> unsupported_ops;
  /// Any other reason why it cannot be loaded, or empty.
  std::string problem;
  /// For a saved function: what it was traced with, such as "x=float32[?, 3], training=False".
  std::string arguments;
};

struct GraphInfo {
  std::vector<std::string> tags;
  std::vector<SignatureInfo> signatures;
};

struct ModelInfo {
  bool is_saved_model = false;
  /// One for each tag set. A GraphDef has one, with one signature.
  std::vector<GraphInfo> graphs;
};

/// Describes a model without reading its checkpoint. A SavedModel's functions are listed if it has
/// no signatures, and so is one that `options.signature` names. Of the other options, only a
/// GraphDef's `inputs` and `outputs` count.
ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace headrace
