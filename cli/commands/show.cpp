#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "cli/model_options.h"
#include "cli/specs.h"
#include "cli/terminal.h"
#include "formats/models/model_file.h"
#include "observe/text.h"

namespace headrace::cli {
namespace {

using observe::Json;

std::string tags_text(const std::vector<std::string>& tags) {
  return observe::joined_text(tags, ",");
}

void keep_tags(ModelInfo& info, const std::vector<std::string>& tags) {
  std::vector<std::string> choices;
  choices.reserve(info.graphs.size());
  for (const GraphInfo& graph : info.graphs) choices.push_back(tags_text(graph.tags));
  std::erase_if(info.graphs, [&](const GraphInfo& graph) {
    return std::set(graph.tags.begin(), graph.tags.end()) != std::set(tags.begin(), tags.end());
  });
  require(!info.graphs.empty(), "the model has no graph with the tags {}{}; its tag sets are {}",
          in_quotes(tags_text(tags)), suggestion(tags_text(tags), choices), quoted_list(choices));
}

void keep_signature(ModelInfo& info, const std::string& name) {
  std::vector<std::string> choices;
  for (GraphInfo& graph : info.graphs) {
    for (const SignatureInfo& signature : graph.signatures) choices.push_back(signature.name);
    std::erase_if(graph.signatures,
                  [&](const SignatureInfo& signature) { return signature.name != name; });
  }
  std::erase_if(info.graphs, [](const GraphInfo& graph) { return graph.signatures.empty(); });
  require(!info.graphs.empty(), "the model has no signature {}{}; its signatures are {}",
          in_quotes(name), suggestion(name, choices), quoted_list(choices));
}

std::string signature_text(const SignatureInfo& signature) {
  std::string text;
  if (!signature.arguments.empty()) text = "  traced with " + printable(signature.arguments) + "\n";
  text += specs_text(signature.inputs, signature.outputs);
  if (!signature.unsupported_ops.empty()) {
    text += "  " + red("cannot run these ops:") + " " +
            printable(observe::joined_text(signature.unsupported_ops, ", ")) + "\n";
  }
  if (!signature.problem.empty())
    text += "  " + red("cannot run:") + " " + printable(signature.problem) + "\n";
  return text;
}

std::string model_text(const ModelInfo& info, const std::string& file) {
  std::string text = (info.is_saved_model ? "SavedModel " : "Graph ") + printable(file) + "\n";
  for (const GraphInfo& graph : info.graphs) {
    const std::string tags = "tags " + printable(tags_text(graph.tags));
    if (graph.signatures.empty())
      text += "\n" + tags + ": no signatures; name tensors with --feed and --fetch\n";
    for (const SignatureInfo& signature : graph.signatures) {
      text += "\n";
      if (!signature.name.empty())
        text += "signature " + bold(printable(signature.name)) + ", " + tags + "\n";
      text += signature_text(signature);
    }
  }
  return text;
}

Json model_json(const ModelInfo& info, const std::string& file) {
  Json graphs = Json::array();
  for (const GraphInfo& graph : info.graphs) {
    Json signatures = Json::array();
    for (const SignatureInfo& signature : graph.signatures) {
      signatures.push_back(
          {{"name", signature.name},
           {"method", signature.method},
           {"inputs", specs_json(signature.inputs)},
           {"outputs", specs_json(signature.outputs)},
           {"unsupported_ops", signature.unsupported_ops},
           {"problem", signature.problem.empty() ? Json() : Json(signature.problem)}});
      if (!signature.arguments.empty()) signatures.back()["arguments"] = signature.arguments;
    }
    graphs.push_back({{"tags", graph.tags}, {"signatures", signatures}});
  }
  return {{"format", info.is_saved_model ? "SavedModel" : "GraphDef"},
          {"file", file},
          {"graphs", graphs}};
}

class Show final : public Command {
 public:
  Show()
      : Command("List a model's signatures, inputs and outputs, and any op that cannot run",
                {"headrace show saved_model/", "headrace show frozen.pb --fetch logits --json"}) {
    flag("--all", "Accepted as in saved_model_cli; everything is listed anyway", all_);
    json_flag(json_);
  }

  int run() override {
    const ModelInfo info = describe();
    const std::string file = formats::identify_model(model_.path()).file;
    print(json_ ? observe::json_text(model_json(info, file)) + "\n" : model_text(info, file));
    return 0;
  }

 private:
  ModelInfo describe() const {
    const Progress progress("Reading the model");
    const LoadOptions options = model_.load_options();
    ModelInfo info = inspect(model_.path(), options);
    if (info.is_saved_model && options.tags) keep_tags(info, *options.tags);
    if (info.is_saved_model && model_.signature()) keep_signature(info, options.signature);
    return info;
  }

  ModelOptions model_{*this};
  bool all_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> show_command() { return std::make_unique<Show>(); }

}  // namespace headrace::cli
