// Runs models for corpus.py. One process serves them all, since an emulator takes seconds to
// translate LLVM. Each line of the input is a request in JSON, and gets one line of JSON in reply.

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "formats/tensors/npy.h"
#include "headrace/model.h"

namespace headrace {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr unsigned kSecondsForAModel = 900;

LoadOptions options_of(const Json& request, const NamedTensors& inputs) {
  LoadOptions options;
  options.signature = request.value("signature", options.signature);
  options.precision = parse_precision(request.at("precision").get<std::string>());
  if (request.contains("tags")) options.tags = request["tags"].get<Names>();
  if (request.contains("outputs")) {
    options.outputs = request["outputs"].get<Names>();
    options.inputs.emplace();
    for (const auto& [name, tensor] : inputs) options.inputs->push_back(name);
  }
  return options;
}

Json reply_to(const Json& request) {
  NamedTensors inputs;
  for (const auto& [name, path] : request.at("inputs").items()) {
    inputs[name] = formats::parse_npy(read_file(path.get<std::string>()));
  }
  try {
    const Model model(request.at("model").get<std::string>(), options_of(request, inputs));
    write_file(request.at("results").get<std::string>(), formats::serialize_npz(model.run(inputs)));
    return {{"reduced_layers", model.reduced_layers().size()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace headrace

int main() try {
  using headrace::Json;
  for (std::string line; std::getline(std::cin, line);) {
    alarm(headrace::kSecondsForAModel);
    const Json reply = headrace::reply_to(Json::parse(line));
    std::cout << reply.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
