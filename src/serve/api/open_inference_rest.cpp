// The Open Inference Protocol (KServe v2) over REST, under /v2.

#include "serve/codecs/open_inference.h"

#include <utility>

#include "base/text.h"
#include "formats/tensors/json_value.h"
#include "formats/tensors/numbers.h"
#include "serve/api/paths.h"
#include "serve/api/routes.h"

namespace headrace::serve {
namespace {

using formats::json_string;

void infer(Dispatcher& dispatcher, const CallPtr& call, const ModelSpec& spec,
           const std::string& json_length) {
  const VersionPtr version = dispatcher.version_for(*call, spec);
  const std::string_view body = call->exchange->body;
  const std::optional<uint64_t> split =
      json_length.empty() ? body.size() : formats::parse_unsigned(json_length);
  if (!split || *split > body.size()) {
    fail("Inference-Header-Content-Length is {}, but the body has {} bytes", in_quotes(json_length),
         body.size());
  }
  const formats::JsonDocument document = request_document(body.substr(0, *split));
  const std::string_view signature = signature_parameter_in(document.root());
  const EndpointPtr endpoint =
      version->endpoint(signature.empty() ? version->main_signature() : signature, Task::Predict);
  InferRequest request =
      read_infer_request(document.root(), body.substr(*split), endpoint->inputs(),
                         endpoint->outputs(), dispatcher.options.limits.request_bytes);
  endpoint->require_all(request.inputs);
  Tensors inputs = std::exchange(request.inputs, {});
  auto finish = [request = std::move(request), name = spec.name, number = version->number(),
                 specs = &endpoint->outputs()](const CallPtr& call, const Tensors& outputs) {
    InferReply written = infer_reply(request, name, number, *specs, outputs);
    Reply reply{.body = std::move(written.body)};
    if (written.json_length) {
      reply.content_type = "application/octet-stream";
      reply.headers = fmt::format("Inference-Header-Content-Length: {}\r\n", *written.json_length);
    }
    call->answer(std::move(reply));
  };
  dispatcher.run(call, Task::Predict, endpoint, std::move(inputs), std::move(finish));
}

std::string metadata_json(const Repository& models, const ModelSpec& spec) {
  const VersionPtr version = models.find(spec);
  const EndpointPtr endpoint = version->endpoint(version->main_signature(), Task::Predict);
  std::string numbers;
  for (const VersionReport& each : models.versions_of({.name = spec.name})) {
    if (each.loaded) numbers += fmt::format(R"({}"{}")", numbers.empty() ? "" : ", ", each.number);
  }
  return fmt::format(R"({{"name": {}, "versions": [{}], "platform": "tensorflow_savedmodel", )"
                     R"("inputs": {}, "outputs": {}}})"
                     "\n",
                     json_string(spec.name), numbers, tensor_metadata_json(endpoint->inputs()),
                     tensor_metadata_json(endpoint->outputs()));
}

Reply readiness(bool is_ready, const std::string& other_members = {}) {
  return {.body = fmt::format("{{{}\"ready\": {}}}\n", other_members, is_ready),
          .http_status = http_status_of(is_ready ? Code::Ok : Code::Unavailable)};
}

Reply model_readiness(const Dispatcher& dispatcher, const ModelSpec& spec) {
  const std::vector<VersionReport> versions = dispatcher.models.versions_of(spec);
  const bool is_loaded = std::ranges::any_of(versions, [](auto& each) { return !!each.loaded; });
  return readiness(is_loaded && !dispatcher.is_draining,
                   R"("name": )" + json_string(spec.name) + ", ");
}

}  // namespace

void handle_open_inference(Dispatcher& dispatcher, const HttpRequest& request,
                           std::string_view path, const ExchangePtr& exchange) {
  const bool gets = request.method == "GET" || request.method == "HEAD";
  if (path.ends_with('/')) path.remove_suffix(1);
  if (gets && path.empty()) {
    return exchange->answer({.body = R"({"name": "headrace", "version": ")" HEADRACE_VERSION
                                     R"(", "extensions": ["binary_tensor_data"]})"
                                     "\n"});
  }
  if (gets && path == "/health/live") return exchange->answer({.body = "{\"live\": true}\n"});
  if (gets && path == "/health/ready") return exchange->answer(readiness(dispatcher.is_ready()));
  if (take_prefix(path, "/models/")) {
    ModelSpec spec{.name = take_name(path, "/")};
    if (take_prefix(path, "/versions/")) spec.version = take_version(path);
    if (gets && path.empty())
      return exchange->answer({.body = metadata_json(dispatcher.models, spec)});
    if (gets && path == "/ready") return exchange->answer(model_readiness(dispatcher, spec));
    if (request.method == "POST" && path == "/infer") {
      return dispatcher.begin(exchange, {"infer", "REST"},
                              [&dispatcher, spec = std::move(spec), length = request.json_length](
                                  const CallPtr& call) { infer(dispatcher, call, spec, length); });
    }
  }
  fail(ErrorCode::NotFound, "the Open Inference Protocol has no route {} {}",
       printable(request.method), in_quotes(request.target));
}

}  // namespace headrace::serve
