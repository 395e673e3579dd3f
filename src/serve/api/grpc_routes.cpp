// PredictionService and ModelService, and gRPC's own health and reflection services.

#include "base/text.h"
#include "serve/api/routes.h"
#include "serve/codecs/keys.h"
#include "serve/codecs/reflection.h"

namespace headrace::serve {
namespace {

using formats::Writer;
using Kind = GrpcMethod::Kind;

// The network thread reads the requests that run no model, so they must be small.
constexpr int64_t kLargestControlRequest = 4 << 20;

Writer map_entry(std::string_view key, Writer value) {
  Writer entry;
  entry.add_bytes(1, key);
  entry.add_message(2, std::move(value));
  return entry;
}

Writer output_message(const Endpoint& endpoint, const std::string& key, const Tensor& tensor,
                      bool as_content) {
  if (tensor.dtype() > DType::String)
    fail("output {} has dtype {}, which cannot be sent", in_quotes(key), tensor.dtype());
  const auto declared = endpoint.facts.output_types.find(key);
  const bool is_declared = declared != endpoint.facts.output_types.end() &&
                           !declared->second.is_reference() &&
                           declared->second.dtype() == tensor.dtype();
  return formats::tensor_message(
      is_declared ? declared->second : formats::DataType::of(tensor.dtype()), tensor, as_content);
}

void run_predict(Dispatcher& dispatcher, const CallPtr& call, const PredictRequest& request,
                 const EndpointPtr& endpoint, int64_t version) {
  auto finish = [chosen = chosen_outputs(endpoint->outputs(), request.output_filter),
                 name = request.spec.name, version, signature = endpoint.get(),
                 as_content = dispatcher.options.replies_with_tensor_content](
                    const CallPtr& call, const Tensors& outputs) {
    Writer reply;
    for (const size_t i : chosen) {
      const std::string& key = signature->outputs()[i].name;
      reply.add_message(1, map_entry(key, output_message(*signature, key, outputs[i], as_content)));
    }
    reply.add_message(2, model_spec_message(name, version, signature->name));
    call->answer({.body = reply.str()});
  };
  dispatcher.run(call, Task::Predict, endpoint, endpoint->inputs_for(request), std::move(finish));
}

void predict(Dispatcher& dispatcher, const CallPtr& call) {
  PredictRequest request =
      read_predict_request(call->exchange->body, dispatcher.options.limits.request_bytes);
  const VersionPtr version = dispatcher.version_for(*call, request.spec);
  EndpointPtr endpoint =
      version->endpoint(request.spec.signature, Task::Predict, ErrorCode::FailedPrecondition);
  const int64_t bytes = request.claimed_bytes;
  dispatcher.expand(call, bytes,
                    [&dispatcher, request = std::move(request), endpoint = std::move(endpoint),
                     number = version->number()](const CallPtr& call) {
                      run_predict(dispatcher, call, request, endpoint, number);
                    });
}

/// The tasks of one request on examples. They run one after another, all on one version.
struct ExampleTasks {
  std::string model;
  int64_t version = 0;
  bool is_multi_inference = false;
  std::vector<std::pair<Task, EndpointPtr>> tasks;
  Tensor examples;
  Writer reply;
};

void run_task(Dispatcher& dispatcher, const CallPtr& call,
              const std::shared_ptr<ExampleTasks>& work, size_t index) {
  if (index == work->tasks.size()) return call->answer({.body = work->reply.str()});
  const auto finish = [&dispatcher, work, index](const CallPtr& call, const Tensors& outputs) {
    const auto& [task, endpoint] = work->tasks[index];
    Writer result = result_message(task, endpoint->outputs(), outputs, work->examples.size());
    Writer spec = model_spec_message(work->model, work->version, endpoint->name);
    if (work->is_multi_inference) {
      Writer both;
      both.add_message(1, std::move(spec));
      both.add_message(task == Task::Classify ? 2 : 3, std::move(result));
      work->reply.add_message(1, std::move(both));
    } else {
      work->reply.add_message(1, std::move(result));
      work->reply.add_message(2, std::move(spec));
    }
    run_task(dispatcher, call, work, index + 1);
  };
  const auto& [task, endpoint] = work->tasks[index];
  dispatcher.run(call, task, endpoint, {work->examples}, finish);
}

/// Without a task, the request is for MultiInference.
void run_examples(Dispatcher& dispatcher, const CallPtr& call, std::optional<Task> only) {
  const std::string& body = call->exchange->body;
  ExamplesRequest request =
      only ? read_examples_request(body, *only) : read_multi_inference_request(body);
  const ModelSpec& first = request.tasks[0].second;
  const VersionPtr version = dispatcher.version_for(*call, first);
  const auto work =
      std::make_shared<ExampleTasks>(ExampleTasks{first.name, version->number(), !only});
  for (const auto& [task, spec] : request.tasks)
    work->tasks.emplace_back(task, version->endpoint(spec.signature, task));
  dispatcher.with_examples(call, std::move(request.examples),
                           [&dispatcher, work](const CallPtr& call, const Tensor& examples) {
                             work->examples = examples;
                             run_task(dispatcher, call, work, 0);
                           });
}

void get_metadata(Dispatcher& dispatcher, const ExchangePtr& exchange) {
  const ModelRequest request = read_model_request(exchange->body);
  const auto is_known = [](const std::string& field) { return field == "signature_def"; };
  require(
      !request.metadata_fields.empty() && std::ranges::all_of(request.metadata_fields, is_known),
      R"(metadata_field must be "signature_def", but is {})", quoted_list(request.metadata_fields));
  const VersionPtr version = dispatcher.models.find(request.spec);
  Writer any;
  any.add_bytes(1, "type.googleapis.com/tensorflow.serving.SignatureDefMap");
  any.add_bytes(2, signature_map_message(version->signature_defs()));
  Writer reply;
  reply.add_message(1, model_spec_message(request.spec.name, version->number(), ""));
  reply.add_message(2, map_entry("signature_def", std::move(any)));
  exchange->answer({.body = reply.str()});
}

void get_status(Dispatcher& dispatcher, const ExchangePtr& exchange) {
  Writer reply;
  for (const VersionReport& version :
       dispatcher.models.versions_of(read_model_request(exchange->body).spec)) {
    Writer status;
    status.add_integer(1, static_cast<int>(version.status.code));
    status.add_text(2, printable(version.status.message));
    Writer one;
    one.add_integer(1, version.number);
    one.add_integer(2, static_cast<int>(version.state));
    one.add_message(3, std::move(status));
    reply.add_message(1, std::move(one));
  }
  exchange->answer({.body = reply.str()});
}

/// The last value of field 1.
std::string_view first_field(std::string_view message) {
  std::string_view value;
  for (formats::Reader in(message); in.next();) {
    if (in.field() == 1) value = in.bytes();
  }
  return value;
}

void reload(Dispatcher& dispatcher, const ExchangePtr& exchange) {
  if (!exchange->is_local() && !dispatcher.options.allows_remote_reload) {
    fail(ErrorCode::PermissionDenied,
         "only a client on the server's own machine may reload, without --allow_remote_reload");
  }
  const auto done = [exchange](Status status) {
    Writer reply;
    reply.add_message(1, {});
    exchange->answer({std::move(status), reply.str()});
  };
  dispatcher.models.reload(parse_model_configs(first_field(exchange->body)), done);
}

void check_health(Dispatcher& dispatcher, const ExchangePtr& exchange, Kind kind) {
  enum Health : uint8_t { kServing = 1, kNotServing, kUnknownService };
  std::string_view service = first_field(exchange->body);
  constexpr std::string_view kPackage = "tensorflow.serving.";
  if (service.starts_with(kPackage)) service.remove_prefix(kPackage.size());
  const bool is_known =
      service.empty() || service == "ModelService" || service == "PredictionService";
  if (!is_known && kind == Kind::Unary)
    fail(ErrorCode::NotFound, "the server has no service {}", in_quotes(service));
  Writer reply;
  reply.add_integer(1, !is_known                ? kUnknownService
                       : dispatcher.is_draining ? kNotServing
                                                : kServing);
  exchange->answer({.body = reply.str()});
}

class ServiceBuilder {
 public:
  explicit ServiceBuilder(Dispatcher& dispatcher) : dispatcher_(&dispatcher) {}

  /// A method of PredictionService that runs a model.
  void add_inference(std::string_view method,
                     const std::function<void(Dispatcher&, const CallPtr&)>& read) {
    service["/tensorflow.serving.PredictionService/" + std::string(method)].handle =
        [dispatcher = dispatcher_, method, read](const ExchangePtr& exchange) {
          dispatcher->begin(exchange, {method, "GRPC"},
                            [dispatcher, &read](const CallPtr& call) { read(*dispatcher, call); });
        };
  }

  /// Any other method. `handle` must answer the exchange, or throw.
  void add(const std::string& path, Kind kind,
           const std::function<void(Dispatcher&, const ExchangePtr&)>& handle) {
    const auto guarded = [dispatcher = dispatcher_, handle](const ExchangePtr& exchange) {
      Status status = status_of([&] {
        require(std::ssize(exchange->body) <= kLargestControlRequest,
                "this method takes at most {} bytes", kLargestControlRequest);
        Dispatcher::unpack(*exchange, kLargestControlRequest);
        handle(*dispatcher, exchange);
      });
      if (status.code == Code::DataLoss) status = malformed(status);
      if (!status.ok()) exchange->answer({std::move(status)});
    };
    service[path] = {guarded, kind};
  }

  GrpcService service;

 private:
  Dispatcher* dispatcher_;
};

}  // namespace

GrpcService grpc_service(Dispatcher& dispatcher) {
  ServiceBuilder builder(dispatcher);
  builder.add_inference("Predict", predict);
  const auto on_examples = [](std::optional<Task> task) {
    return [task](Dispatcher& server, const CallPtr& call) { run_examples(server, call, task); };
  };
  builder.add_inference("Classify", on_examples(Task::Classify));
  builder.add_inference("Regress", on_examples(Task::Regress));
  builder.add_inference("MultiInference", on_examples(std::nullopt));
  builder.add("/tensorflow.serving.PredictionService/GetModelMetadata", Kind::Unary, get_metadata);
  builder.add("/tensorflow.serving.ModelService/GetModelStatus", Kind::Unary, get_status);
  builder.add("/tensorflow.serving.ModelService/HandleReloadConfigRequest", Kind::Unary, reload);

  std::vector<std::string> names = {"tensorflow.serving.ModelService",
                                    "tensorflow.serving.PredictionService"};
  if (dispatcher.options.serves_grpc_health) {
    names.emplace_back("grpc.health.v1.Health");
    for (const Kind kind : {Kind::Unary, Kind::Watch}) {
      builder.add(
          std::string("/grpc.health.v1.Health/") + (kind == Kind::Watch ? "Watch" : "Check"), kind,
          [kind](Dispatcher& server, const ExchangePtr& exchange) {
            check_health(server, exchange, kind);
          });
    }
  }
  for (const char* edition : {"v1", "v1alpha"}) {
    builder.add(fmt::format("/grpc.reflection.{}.ServerReflection/ServerReflectionInfo", edition),
                Kind::Conversation, [names](Dispatcher& /*server*/, const ExchangePtr& exchange) {
                  exchange->answer({.body = reflection_reply(exchange->body, names)});
                });
  }
  return std::move(builder.service);
}

}  // namespace headrace::serve
