#pragma once

// The bodies of the Open Inference Protocol (KServe v2), with Triton's binary tensors.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serve/codecs/json_tensors.h"

namespace headrace::serve {

struct InferRequest {
  std::optional<std::string> id;
  /// In the signature's order. Those that the request leaves out are undefined.
  std::vector<Tensor> inputs;
  struct Output {
    size_t position;
    bool is_binary;
  };
  std::vector<Output> outputs;
};

/// The protocol has no signatures, so one is chosen by the parameter "signature_name". Empty if the
/// request has none. Throws unless the request is an object.
std::string_view signature_parameter_in(Json request);
/// `binary` is what follows the JSON in the body. No tensor may claim more than `limit` bytes.
InferRequest read_infer_request(Json request, std::string_view binary,
                                std::span<const TensorSpec> inputs,
                                std::span<const TensorSpec> outputs, int64_t limit);

struct InferReply {
  std::string body;
  /// Set if binary tensors follow the JSON.
  std::optional<size_t> json_length;
};
InferReply infer_reply(const InferRequest& request, std::string_view model, int64_t version,
                       std::span<const TensorSpec> specs, std::span<const Tensor> outputs);

/// The list that describes inputs or outputs in a model's metadata.
std::string tensor_metadata_json(std::span<const TensorSpec> specs);

}  // namespace headrace::serve
