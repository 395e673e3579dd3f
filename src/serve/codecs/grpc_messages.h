#pragma once

// The requests and replies of TensorFlow Serving's PredictionService. The readers throw DataLoss on
// bytes that are no such message.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/proto/messages.h"
#include "serve/codecs/examples.h"

namespace headrace::serve {

/// Which model a request means. It has a version or a label, or neither.
struct ModelSpec {
  std::string name;
  std::optional<int64_t> version;
  std::optional<std::string> label;
  /// Empty for the default.
  std::string signature;
};
/// Adds to `spec`, since a message may come in several parts.
void read_model_spec(formats::Reader in, ModelSpec& spec);
formats::Writer model_spec_message(std::string_view name, int64_t version,
                                   std::string_view signature);

struct PredictRequest {
  ModelSpec spec;
  /// A short list of values has not yet been repeated to fill its shape.
  std::map<std::string, formats::TensorLiteral> inputs;
  std::vector<std::string> output_filter;
  /// What the inputs will take once it has.
  int64_t claimed_bytes = 0;
};
/// Throws InvalidArgument if the inputs claim more than `limit` bytes.
PredictRequest read_predict_request(std::string_view bytes, int64_t limit);

enum class Task : uint8_t { Predict, Classify, Regress };
/// "tensorflow/serving/predict", for instance.
std::string_view method_name_of(Task task);

/// A request to Classify or Regress, which has one task, or to MultiInference.
struct ExamplesRequest {
  std::vector<std::pair<Task, ModelSpec>> tasks;
  Examples examples;
};
ExamplesRequest read_examples_request(std::string_view bytes, Task task);
/// Throws InvalidArgument unless its tasks are distinct signatures of one model.
ExamplesRequest read_multi_inference_request(std::string_view bytes);

/// A ClassificationResult or a RegressionResult, from a signature's outputs.
formats::Writer result_message(Task task, std::span<const TensorSpec> specs,
                               std::span<const Tensor> outputs, int64_t examples);

/// A request for metadata or for status.
struct ModelRequest {
  ModelSpec spec;
  std::vector<std::string> metadata_fields;
};
ModelRequest read_model_request(std::string_view bytes);

}  // namespace headrace::serve
