#pragma once

// One loaded version of a model, and its signatures.

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "serve/codecs/config.h"
#include "serve/codecs/grpc_messages.h"
#include "serve/codecs/signature_defs.h"
#include "serve/monitor/layer_times.h"
#include "serve/options.h"
#include "serve/status.h"

namespace headrace::serve {

/// A signature, as requests use it. Thread-safe.
struct Endpoint {
  std::string name;
  SignatureFacts facts;
  /// None if headrace cannot run it. `problem` then says why.
  std::optional<Model> model;
  Status problem;
  BatchingRules batching;
  /// Shapes for which it has been compiled, or none if no made-up ones would do.
  std::optional<std::vector<Shape>> example_shapes;

  /// Whether its rows were independent when that was last asked.
  mutable std::atomic<bool> joins_requests = false;
  /// In nanoseconds for each request: in the latest call, and on average.
  mutable std::atomic<int64_t> last_cost = INT32_MAX;
  mutable std::atomic<int64_t> usual_cost = 10'000;
  mutable LayerTimes layer_times;

  const std::vector<TensorSpec>& inputs() const { return model->inputs(); }
  const std::vector<TensorSpec>& outputs() const { return model->outputs(); }

  /// The request's inputs in order. Throws unless they are the signature's, in its dtypes.
  std::vector<Tensor> inputs_for(const PredictRequest& request) const;
  /// Throws if an input is undefined and has no default.
  void require_all(std::span<const Tensor> inputs) const;
  /// Like TensorFlow Serving, it leaves the inputs' shapes for the ops to judge.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::function<bool()> interrupted) const;
  /// Whether requests with inputs like these may run as one. It also sets `joins_requests`.
  bool can_join(std::span<const Tensor> inputs) const;
};
/// It keeps the whole version alive.
using EndpointPtr = std::shared_ptr<const Endpoint>;

class Version : public std::enable_shared_from_this<Version> {
 public:
  using Endpoints = std::map<std::string, Endpoint, std::less<>>;

  /// Loads the SavedModel in `path` once for all its signatures, and compiles those unless warm-up
  /// is off. Throws if it cannot run `serving_default`, or cannot run any signature.
  Version(int64_t number, std::string path, const ModelOptions& options, BatchingRules batching);

  int64_t number() const { return number_; }
  const std::string& path() const { return path_; }
  const SignatureDefs& signature_defs() const { return signature_defs_; }
  const Endpoints& endpoints() const { return endpoints_; }

  /// An empty name means `serving_default`. Throws `if_missing` if there is no such signature, and
  /// another error if it does not suit the task.
  EndpointPtr endpoint(std::string_view name, Task task,
                       ErrorCode if_missing = ErrorCode::InvalidArgument) const;
  /// `serving_default`, or else the first signature that can run.
  const std::string& main_signature() const { return main_signature_; }

 private:
  void load_signatures(LoadOptions options);

  int64_t number_;
  std::string path_;
  bool checks_method_names_;
  SignatureDefs signature_defs_;
  Endpoints endpoints_;
  std::string main_signature_;
};
using VersionPtr = std::shared_ptr<const Version>;

}  // namespace headrace::serve
