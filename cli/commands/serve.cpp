#include <fmt/core.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "formats/tensors/json_value.h"
#include "serve/server.h"

namespace headrace::cli {
namespace {

std::string as_text(const serve::Greeting& greeting, const std::string& socket_path) {
  std::string text = bold("Serving " + quoted_list(greeting.models)) + '\n';
  if (!greeting.grpc_address.empty()) text += "  gRPC  " + greeting.grpc_address + '\n';
  if (!socket_path.empty()) text += "  gRPC  unix:" + printable(socket_path) + '\n';
  if (!greeting.rest_url.empty())
    text += "  REST  " + greeting.rest_url + ", which is also a page for a browser\n";
  if (!greeting.example.empty()) text += "\nTry it:\n  " + greeting.example + '\n';
  return text;
}

std::string as_json(const serve::Greeting& greeting, const std::string& socket_path) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? "null" : formats::json_string(text);
  };
  std::string models;
  for (const std::string& name : greeting.models)
    models += (models.empty() ? "" : ", ") + formats::json_string(name);
  return fmt::format(R"({{"models": [{}], "grpc": {}, "socket": {}, "rest": {}, "example": {}}})"
                     "\n",
                     models, or_null(greeting.grpc_address), or_null(socket_path),
                     or_null(greeting.rest_url), or_null(greeting.example));
}

class Serve final : public Command {
 public:
  Serve()
      : Command("Serve models over TensorFlow Serving's REST and gRPC, and KServe's REST",
                {"headrace serve saved_model/", "headrace serve models/ranker --host 0.0.0.0",
                 "headrace serve --model_config_file=models.config --rest_api_port=9000"}),
        flags_(*this) {
    thread_options();
    json_flag(json_);
  }

  std::vector<std::string> in_usual_form(std::vector<std::string> words) override {
    return flags_.in_usual_form(std::move(words), *this);
  }

  int run() override {
    const serve::ServerOptions options = flags_.options();
    serve::run_server(options, [&](const serve::Greeting& greeting) {
      print((json_ ? as_json : as_text)(greeting, options.socket_path));
    });
    return 0;
  }

 private:
  ServerFlags flags_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<Serve>(); }

}  // namespace headrace::cli
