#pragma once

// The JSON of TensorFlow Serving's predict, classify and regress.

#include <span>
#include <string>
#include <vector>

#include "serve/codecs/examples.h"
#include "serve/codecs/json_tensors.h"

namespace headrace::serve {

/// Empty if the request names none. Throws unless the request is an object.
std::string_view signature_name_in(Json request);

struct PredictBody {
  /// Whether it has `instances`, and not `inputs`. The reply follows that.
  bool is_by_row = false;
  std::vector<Tensor> inputs;
};
PredictBody read_predict_body(Json request, std::span<const TensorSpec> inputs);
std::string predict_reply_json(std::span<const TensorSpec> specs, std::span<const Tensor> outputs,
                               bool is_by_row);

Examples read_examples_body(Json request);
std::string classify_reply_json(const Classifications& results);
std::string regress_reply_json(std::span<const float> results);

}  // namespace headrace::serve
