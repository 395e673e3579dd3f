// TensorFlow Serving's REST interface, under /v1/.

#include "base/text.h"
#include "formats/tensors/json_value.h"
#include "serve/api/paths.h"
#include "serve/api/routes.h"
#include "serve/codecs/rest_bodies.h"

namespace headrace::serve {
namespace {

using formats::json_string;
using formats::JsonDocument;

void predict(Dispatcher& dispatcher, const CallPtr& call, const Version& version, Json request) {
  const EndpointPtr endpoint = version.endpoint(signature_name_in(request), Task::Predict);
  PredictBody body = read_predict_body(request, endpoint->inputs());
  dispatcher.run(call, Task::Predict, endpoint, std::move(body.inputs),
                 [specs = &endpoint->outputs(), is_by_row = body.is_by_row](
                     const CallPtr& call, const Tensors& outputs) {
                   call->answer({.body = predict_reply_json(*specs, outputs, is_by_row)});
                 });
}

void run_examples(Dispatcher& dispatcher, const CallPtr& call, Task task,
                  const EndpointPtr& endpoint, const Tensor& examples) {
  const auto finish = [task, specs = &endpoint->outputs(), count = examples.size()](
                          const CallPtr& call, const Tensors& outputs) {
    call->answer({.body = task == Task::Classify
                              ? classify_reply_json({*specs, outputs, count})
                              : regress_reply_json(regressions_in(*specs, outputs, count))});
  };
  dispatcher.run(call, task, endpoint, {examples}, finish);
}

void infer(Dispatcher& dispatcher, const CallPtr& call, const ModelSpec& spec, Task task) {
  const VersionPtr version = dispatcher.version_for(*call, spec);
  const JsonDocument document = request_document(call->exchange->body);
  if (task == Task::Predict) return predict(dispatcher, call, *version, document.root());
  const EndpointPtr endpoint = version->endpoint(signature_name_in(document.root()), task);
  dispatcher.with_examples(
      call, read_examples_body(document.root()),
      [&dispatcher, task, endpoint](const CallPtr& call, const Tensor& examples) {
        run_examples(dispatcher, call, task, endpoint, examples);
      });
}

std::string status_json(std::span<const VersionReport> versions) {
  std::string list;
  for (const VersionReport& version : versions) {
    list += fmt::format(R"({}{{"version": "{}", "state": "{}", )"
                        R"("status": {{"error_code": "{}", "error_message": {}}}}})",
                        list.empty() ? "" : ", ", version.number, name_of(version.state),
                        name_of(version.status.code), json_string(version.status.message));
  }
  return R"({"model_version_status": [)" + list + "]}\n";
}

std::string metadata_json(const std::string& name, const Version& version) {
  return fmt::format(R"({{"model_spec": {{"name": {}, "signature_name": "", "version": "{}"}}, )"
                     R"("metadata": {{"signature_def": {}}}}})"
                     "\n",
                     json_string(name), version.number(),
                     signature_map_json(version.signature_defs()));
}

}  // namespace

void handle_tensorflow_rest(Dispatcher& dispatcher, const HttpRequest& request,
                            std::string_view path, const ExchangePtr& exchange) {
  ModelSpec spec;
  if (take_prefix(path, "models/")) spec.name = take_name(path, "/:");
  if (take_prefix(path, "/versions/")) {
    spec.version = take_version(path);
  } else if (take_prefix(path, "/labels/")) {
    spec.label = take_name(path, "/:");
  }
  const bool gets = !spec.name.empty() && (request.method == "GET" || request.method == "HEAD");
  if (gets && path.empty())
    return exchange->answer({.body = status_json(dispatcher.models.versions_of(spec))});
  if (gets && path == "/metadata")
    return exchange->answer({.body = metadata_json(spec.name, *dispatcher.models.find(spec))});
  for (const auto& [verb, task] : {std::pair(std::string_view(":predict"), Task::Predict),
                                   {":classify", Task::Classify},
                                   {":regress", Task::Regress}}) {
    if (spec.name.empty() || request.method != "POST" || path != verb) continue;
    return dispatcher.begin(exchange, {verb.substr(1), "REST"},
                            [&dispatcher, spec = std::move(spec), task = task](
                                const CallPtr& call) { infer(dispatcher, call, spec, task); });
  }
  fail(
      "Malformed request: {} {}; the routes are POST /v1/models/NAME:predict, :classify and "
      ":regress, and GET /v1/models/NAME and /v1/models/NAME/metadata",
      printable(request.method), in_quotes(request.target));
}

}  // namespace headrace::serve
