#include "serve/server.h"

#include "serve/api/example_request.h"
#include "serve/api/routes.h"
#include "serve/log.h"
#include "serve/wire/network.h"
#include "serve/wire/tls.h"

namespace headrace::serve {
namespace {

using Sockets = std::vector<std::unique_ptr<BoundSocket>>;

Sockets bind_port(const std::string& host, int port) {
  return port == 0 ? Sockets() : BoundSocket::for_tcp(host, port);
}

Greeting greeting_for(const ServerOptions& options, const Repository& models) {
  std::string host = options.host;
  if (host == "*" || host == "0.0.0.0" || host == "::") host = "localhost";
  if (host.find(':') != std::string::npos && !host.starts_with('[')) host = '[' + host + ']';
  Greeting greeting;
  if (options.grpc_port != 0) greeting.grpc_address = fmt::format("{}:{}", host, options.grpc_port);
  if (options.rest_port != 0)
    greeting.rest_url = fmt::format("http://{}:{}", host, options.rest_port);
  for (const ModelReport& model : models.reports()) {
    greeting.models.push_back(model.name);
    for (const VersionReport& version : model.versions) {
      if (version.loaded && options.rest_port != 0 && greeting.example.empty())
        greeting.example = example_command(greeting.rest_url, model.name, *version.loaded);
    }
  }
  return greeting;
}

std::optional<std::string> metrics_path_of(const ServerOptions& options) {
  if (!options.monitoring_file.empty()) return read_metrics_path(options.monitoring_file);
  return options.serves_metrics ? std::optional(std::string(kUsualMetricsPath)) : std::nullopt;
}

}  // namespace

void run_server(const ServerOptions& options,
                const std::function<void(const Greeting&)>& on_ready) {
  // Whatever can fail quickly comes before the models, which may take minutes.
  const std::optional<std::string> metrics_path = metrics_path_of(options);
  std::optional<Tls> tls;
  if (!options.ssl_file.empty()) tls.emplace(read_tls_config(options.ssl_file));
  Sockets grpc_sockets = bind_port(options.host, options.grpc_port);
  Sockets rest_sockets = bind_port(options.host, options.rest_port);

  // The threads of the scheduler and of the repository use all that is declared before them.
  SessionContext context(options.limits);
  Network network(options.limits);
  HttpService rest;
  GrpcService grpc;
  std::optional<Dispatcher> dispatcher;
  Repository models(options.models);
  Scheduler scheduler(options.limits);
  dispatcher.emplace(options, models, scheduler);
  rest = http_service(*dispatcher, metrics_path);
  grpc = grpc_service(*dispatcher);

  const Protocol rest_protocol{
      [&](std::shared_ptr<Link> link) { return http_session(rest, context, std::move(link)); },
      http_refusal({Code::Unavailable, "the server has too many connections; try again later"})};
  const Protocol grpc_protocol{[&](std::shared_ptr<Link> link) {
    SessionPtr session = grpc_session(grpc, context, std::move(link));
    return tls ? tls->wrap(std::move(session)) : std::move(session);
  }};
  if (!options.socket_path.empty())
    grpc_sockets.push_back(BoundSocket::for_path(options.socket_path));
  for (auto& socket : grpc_sockets) network.listen(std::move(socket), grpc_protocol);
  for (auto& socket : rest_sockets) network.listen(std::move(socket), rest_protocol);

  on_ready(greeting_for(options, models));
  network.run(scheduler, [&] {
    dispatcher->is_draining = true;
    log_line("finishing the requests in flight; a second signal ends them");
  });
}

}  // namespace headrace::serve
