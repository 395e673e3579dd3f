// The bodies of the server's requests: JSON, protocol buffers and gzip. Whatever is read is written
// as a reply again, which must be well formed.

#include "formats/proto/text_proto.h"
#include "serve/codecs/config.h"
#include "serve/codecs/grpc_messages.h"
#include "serve/codecs/inflate.h"
#include "serve/codecs/open_inference.h"
#include "serve/codecs/reflection.h"
#include "serve/codecs/rest_bodies.h"
#include "target.h"

namespace headrace::serve {
namespace {

constexpr int64_t kLimit = 1 << 20;

void require_json(const std::string& reply) {
  must_accept([&] { request_document(reply); });
}

void read_examples(const Examples& examples) {
  examples.claimed_bytes(kLimit);
  examples.joined();
}

void read_json(std::string_view bytes) {
  // A NUL ends the JSON, and binary tensors follow it.
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  const std::string_view binary = bytes.substr(std::min(end + 1, bytes.size()));
  const formats::JsonDocument document = request_document(bytes);
  const Json root = document.root();
  signature_name_in(root);
  may_refuse([&] { read_examples(read_examples_body(root)); });
  for (const std::vector<TensorSpec>& specs : input_lists()) {
    may_refuse([&] {
      const PredictBody body = read_predict_body(root, specs);
      require_json(predict_reply_json(specs, body.inputs, body.is_by_row));
    });
    may_refuse([&] {
      signature_parameter_in(root);
      const InferRequest request = read_infer_request(root, binary, specs, specs, kLimit);
      if (std::ranges::all_of(request.inputs, &Tensor::defined))
        require_json(infer_reply(request, "m", 1, specs, request.inputs).body);
    });
  }
}

void read_predict(std::string_view bytes) {
  for (const auto& [name, literal] : read_predict_request(bytes, kLimit).inputs) {
    const std::string reply =
        formats::tensor_message(literal.type, literal.expanded(), false).str();
    must_accept([&] { formats::read_tensor(formats::Reader(reply)); });
  }
}

}  // namespace
}  // namespace headrace::serve

void headrace::fuzz(std::string_view bytes) {
  using namespace serve;
  may_refuse([&] { read_json(bytes); });
  may_refuse([&] { read_predict(bytes); });
  may_refuse([&] { read_examples(read_examples_request(bytes, Task::Regress).examples); });
  may_refuse([&] { read_examples(read_multi_inference_request(bytes).examples); });
  may_refuse([&] { read_model_request(bytes); });
  may_refuse([&] { parse_model_configs(bytes); });
  may_refuse([&] { parse_model_configs(text_to_binary(bytes, formats::Proto::ServerConfig)); });
  may_refuse([&] { reflection_reply(bytes, {}); });
  int64_t size = 0;
  inflated(bytes, [&](int64_t more) { require((size += more) <= kLimit, "it is too large"); });
}
