#include "serve/models/version.h"

#include <algorithm>
#include <filesystem>

#include "base/shape.h"
#include "base/text.h"
#include "serve/codecs/keys.h"
#include "serve/log.h"

namespace headrace::serve {
namespace {

constexpr std::string_view kDefaultSignature = "serving_default";

/// Open extents become `rows` on the first axis and `length` on any other.
std::vector<Tensor> made_up_inputs(const Endpoint& endpoint, int64_t rows, int64_t length) {
  constexpr int64_t kMostElements = 1 << 26;
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : endpoint.inputs()) {
    Shape shape = spec.shape.value_or(Shape{-1});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? rows : length;
    }
    require(spec.dtype && *spec.dtype <= DType::String && element_count(shape) <= kMostElements,
            "no input can be made up");
    inputs.push_back(Tensor::empty(*spec.dtype, std::move(shape)));
  }
  return inputs;
}

/// Compiles for one row and for several, which have plans of their own. Nothing runs, so no
/// variable changes. A failure only shows that the made-up shapes were wrong.
void compile(Endpoint& endpoint) {
  // The first suits a sequence, and the second an image that is pooled many times.
  for (const int64_t length : {16, 224}) {
    const Status status = status_of([&] {
      const std::vector<Tensor> single = made_up_inputs(endpoint, 1, length);
      endpoint.model->prepare(single);
      std::vector<Shape>& shapes = endpoint.example_shapes.emplace();
      for (const Tensor& input : single) shapes.push_back(input.shape());
      endpoint.can_join(single);
      for (const int64_t rows : {2, 16})
        endpoint.model->prepare(made_up_inputs(endpoint, rows, length));
    });
    if (status.ok() || endpoint.example_shapes) return;
  }
}

void require_suited(const Endpoint& endpoint, Task task) {
  const auto has_output = [&](std::string_view name) {
    return std::ranges::count(endpoint.outputs(), name, &TensorSpec::name) > 0;
  };
  const bool classifies = task == Task::Classify;
  if (endpoint.inputs().size() == 1 && endpoint.inputs()[0].name == "inputs" &&
      (classifies ? has_output("classes") || has_output("scores") : has_output("outputs")))
    return;
  fail(R"({} needs a signature from "inputs" to {}, but {} takes {} and gives {})",
       classifies ? "Classify" : "Regress",
       classifies ? R"("classes" or "scores")" : R"("outputs")", in_quotes(endpoint.name),
       quoted_names(endpoint.inputs()), quoted_names(endpoint.outputs()));
}

void require_method(const Endpoint& endpoint, Task task) {
  for (const Task offered : {Task::Predict, Task::Classify, Task::Regress}) {
    if (endpoint.facts.method == method_name_of(offered) &&
        (task == offered || task == Task::Predict))
      return;
  }
  fail(R"(signature {} has the method_name {}, and not "{}")", in_quotes(endpoint.name),
       in_quotes(endpoint.facts.method), method_name_of(task));
}

}  // namespace

std::vector<Tensor> Endpoint::inputs_for(const PredictRequest& request) const {
  std::vector<Tensor> tensors(inputs().size());
  for (const auto& [key, literal] : request.inputs) {
    const size_t position = position_of(inputs(), key, "input");
    const std::optional<DType> wanted = inputs()[position].dtype;
    if (wanted && literal.stored->dtype() != *wanted) {
      fail("input {} has dtype {}, but signature {} takes {}", in_quotes(key),
           literal.stored->dtype(), in_quotes(name), *wanted);
    }
    tensors[position] = literal.expanded();
  }
  require_all(tensors);
  return tensors;
}

void Endpoint::require_all(std::span<const Tensor> tensors) const {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() || facts.inputs_with_defaults.contains(inputs()[i].name)) continue;
    fail("input {} is missing; signature {} takes {}", in_quotes(inputs()[i].name), in_quotes(name),
         quoted_names(inputs()));
  }
}

std::vector<Tensor> Endpoint::run(std::span<const Tensor> tensors,
                                  std::function<bool()> interrupted) const {
  std::vector<Tensor> results(outputs().size());
  try {
    model->run(tensors, results, {.interrupted = std::move(interrupted), .checks_shapes = false});
  } catch (const Error& error) {
    // An op's complaint is easier to follow when it comes with the likely cause.
    const auto fits = [](int64_t extent, int64_t wanted) { return wanted < 0 || extent == wanted; };
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorSpec& spec = inputs()[i];
      if (!tensors[i].defined() || !spec.shape ||
          std::ranges::equal(tensors[i].shape(), *spec.shape, fits))
        continue;
      fail(error.code(), "input {} has shape {}, but signature {} takes {}: {}",
           in_quotes(spec.name), tensors[i].shape(), in_quotes(name), shape_text(*spec.shape),
           error.what());
    }
    throw;
  }
  return results;
}

bool Endpoint::can_join(std::span<const Tensor> tensors) const {
  const bool can =
      batching.most_rows > 1 && model->rows_are_independent(tensors, batching.most_rows);
  joins_requests = can;
  return can;
}

Version::Version(int64_t number, std::string path, const ModelOptions& options,
                 BatchingRules batching)
    : number_(number), path_(std::move(path)), checks_method_names_(options.checks_method_names) {
  const formats::ModelFile file = formats::identify_model(path_);
  require(file.kind == formats::ModelKind::SavedModel,
          "{} is not a SavedModel, and only those have the signatures that clients call",
          in_quotes(path_));
  const std::string own_rules = file.folder + "/batching_params.pbtxt";
  if (options.has_batching_per_model && std::filesystem::exists(own_rules))
    batching = read_batching_rules(own_rules);
  signature_defs_ = read_signature_defs(file, options.load.tags);
  for (const auto& [name, definition] : signature_defs_) {
    if (name.starts_with("__saved_model_")) continue;
    Endpoint& endpoint = endpoints_[name];
    endpoint.name = name;
    endpoint.facts = facts_of_signature(definition);
    endpoint.batching = batching;
  }
  require(!endpoints_.empty(), "the model has no signatures; save it with `signatures=`");
  load_signatures(options.load);
  // A signature that writes variables discards the plans of the others, so all are loaded first.
  for (auto& [name, endpoint] : endpoints_) {
    if (!endpoint.model) {
      log_line(fmt::format("{} cannot run signature {}: {}", in_quotes(path_), in_quotes(name),
                           endpoint.problem.message));
    } else if (options.warms_up) {
      compile(endpoint);
    }
  }
}

void Version::load_signatures(LoadOptions options) {
  const bool has_default = endpoints_.contains(kDefaultSignature);
  std::optional<Model> first;
  Status refusal;
  for (auto& [name, endpoint] : endpoints_) {
    if (first || (has_default && name != kDefaultSignature)) continue;
    options.signature = main_signature_ = name;
    refusal = status_of([&] { first.emplace(path_, options); });
    // Only a missing op is the fault of one signature alone.
    if (!refusal.ok() && refusal.code != Code::Unimplemented) break;
  }
  if (!first) throw_status(refusal);
  for (auto& [name, endpoint] : endpoints_)
    endpoint.problem = status_of([&] { endpoint.model = first->signature(endpoint.name); });
}

EndpointPtr Version::endpoint(std::string_view name, Task task, ErrorCode if_missing) const {
  if (name.empty()) name = kDefaultSignature;
  const auto found = endpoints_.find(name);
  if (found == endpoints_.end()) {
    std::vector<std::string> names;
    names.reserve(endpoints_.size());
    for (const auto& entry : endpoints_) names.push_back(entry.first);
    fail(if_missing, "the model has no signature {}; its signatures are {}", in_quotes(name),
         quoted_list(names));
  }
  const Endpoint& endpoint = found->second;
  if (!endpoint.model) throw_status(endpoint.problem);
  if (checks_method_names_) require_method(endpoint, task);
  if (task != Task::Predict) require_suited(endpoint, task);
  return {shared_from_this(), &endpoint};
}

}  // namespace headrace::serve
