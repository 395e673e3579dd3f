// Which part of the server answers a path of the REST port.

#include "serve/api/example_request.h"
#include "serve/api/paths.h"
#include "serve/api/routes.h"
#include "serve/monitor/dashboard.h"
#include "serve/monitor/prometheus.h"

namespace headrace::serve {
namespace {

Reply page_at(Dispatcher& dispatcher, std::string_view path,
              const std::optional<std::string>& metrics_path) {
  const Repository& models = dispatcher.models;
  if (path == metrics_path) {
    return {.body = prometheus_text(models.reports(), *dispatcher.strays,
                                    dispatcher.scheduler.totals()),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (path == "/") {
    return {.body = dashboard_html(models.reports()), .content_type = "text/html; charset=utf-8"};
  }
  if (path == "/status.json") return {.body = dashboard_json(models.reports())};
  if (take_prefix(path, "/example/")) {
    const VersionPtr version = models.find({.name = take_name(path, "/")});
    if (std::optional<std::string> body = example_request(*version)) return {.body = *body};
  }
  return {.body = "Not found. The server's own page is at /\n",
          .content_type = "text/plain",
          .http_status = 404};
}

}  // namespace

HttpService http_service(Dispatcher& dispatcher, std::optional<std::string> metrics_path) {
  HttpService service;
  if (dispatcher.options.allows_cors) {
    service.headers =
        "Access-Control-Allow-Origin: *\r\n"
        "Access-Control-Allow-Methods: POST, GET\r\n"
        "Access-Control-Allow-Headers: Content-Type\r\n";
  }
  service.handle = [&dispatcher, metrics_path = std::move(metrics_path)](
                       const HttpRequest& request, const ExchangePtr& exchange) {
    Status status = status_of([&] {
      std::string_view path = std::string_view(request.target).substr(0, request.target.find('?'));
      if (request.method == "OPTIONS") {
        require(request.origin.starts_with("http://") || request.origin.starts_with("https://"),
                "a preflight request needs an Origin header with an http or https URL");
        exchange->answer({.body = "{}\n"});
      } else if (path != metrics_path && take_prefix(path, "/v1/")) {
        handle_tensorflow_rest(dispatcher, request, path, exchange);
      } else if (path != metrics_path && take_prefix(path, "/v2")) {
        handle_open_inference(dispatcher, request, path, exchange);
      } else {
        exchange->answer(page_at(dispatcher, path, metrics_path));
      }
    });
    if (!status.ok()) exchange->answer({std::move(status)});
  };
  return service;
}

}  // namespace headrace::serve
