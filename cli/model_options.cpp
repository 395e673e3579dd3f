#include "cli/model_options.h"

#include "base/text.h"
#include "cli/terminal.h"
#include "formats/models/model_file.h"

namespace headrace::cli {
namespace {

// Each value may itself be a list with commas.
std::vector<std::string> listed(const std::vector<std::string>& values) {
  std::vector<std::string> names;
  for (const std::string& value : values) {
    for (const std::string& name : split_text(value, ',')) {
      if (!trimmed(name).empty()) names.emplace_back(trimmed(name));
    }
  }
  return names;
}

}  // namespace

ModelOptions::ModelOptions(Command& command) {
  command.argument("MODEL", "A SavedModel's folder, a GraphDef, a Keras file, or an archive of one",
                   path_, false);
  command.option("--dir", "MODEL", "Another way to give MODEL", dir_);
  command.option("--signature,--signature_def", "NAME",
                 "A SavedModel's signature, function or trace (serving_default)", signature_);
  command.option("--tags,--tag_set", "TAG,...", "A SavedModel's tag set (serve)", tags_);
  command.option("--feed", "NAME,...", "The tensors to take as inputs", feeds_);
  command.option("--fetch", "NAME,...", "The tensors to give as outputs", fetches_);
  command.flag("--follow-links", "Let the model read assets that are links to anywhere",
               follow_links_);
  command.add({.names = "--precision",
               .value_name = "NAME",
               .help = "int8, int8-weights, int4-weights or bfloat16 (the graph's own types)",
               .set = [this](const std::string& name) { precision_ = parse_precision(name); }});
  command.option("--keep", "LAYER,...", "The layers that --precision leaves alone", keep_);
}

const std::string& ModelOptions::path() const {
  if (path_.empty() && dir_.empty()) throw UsageError("MODEL is missing");
  if (!path_.empty() && !dir_.empty()) {
    throw UsageError("both " + in_quotes(path_) + " and --dir name a model");
  }
  return path_.empty() ? dir_ : path_;
}

LoadOptions ModelOptions::load_options(const std::vector<std::string>& given) const {
  LoadOptions options{
      .follow_links = follow_links_, .precision = precision_, .keep = listed(keep_)};
  if (signature_) options.signature = *signature_;
  if (tags_) options.tags = listed({*tags_});
  if (!feeds_.empty()) options.inputs = listed(feeds_);
  if (!fetches_.empty()) options.outputs = listed(fetches_);
  if (!options.inputs && !given.empty() &&
      formats::identify_model(path()).kind == formats::ModelKind::GraphDef) {
    options.inputs = given;
  }
  return options;
}

Model ModelOptions::load(const std::vector<std::string>& given) const {
  const LoadOptions options = load_options(given);
  const Progress progress("Loading the model");
  return Model(path(), options);
}

}  // namespace headrace::cli
