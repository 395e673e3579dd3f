#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"
#include "cli/input_options.h"
#include "cli/model_options.h"
#include "cli/tensor_text.h"
#include "cli/terminal.h"
#include "formats/tensors/json.h"
#include "formats/tensors/tensor_file.h"

namespace headrace::cli {
namespace {

class Run final : public Command {
 public:
  Run()
      : Command(
            "Run a model once, and print or save its outputs",
            {"headrace run saved_model/ --input x=x.npy -o out.npz",
             "headrace run frozen.pb --input 'x=[[1, 2, 3]]' --fetch logits --json",
             "headrace run --dir saved_model/ --tag_set serve --inputs 'x=x.npy' --outdir out/"}) {
    option("-o,--output", "FILE", "Save the outputs as .npz, .npy, .json or .csv", output_);
    option("--outdir", "DIR", "Save each output as DIR/NAME.npy", outdir_);
    flag("--overwrite", "Let --outdir replace files", overwrite_);
    json_flag(json_);
    thread_options();
    dump_option();
  }

  int run() override {
    if (!output_.empty() && !formats::is_tensor_file_name(output_)) {
      throw UsageError("--output takes a file that ends in .npz, .npy, .json or .csv, not " +
                       in_quotes(output_) + "; --fetch picks the tensors");
    }
    const Model model = model_.load(inputs_.names());
    const std::vector<std::string> files = outdir_files(model);
    const std::vector<Tensor> inputs = inputs_.read(model);
    std::vector<Tensor> outputs(model.outputs().size());
    {
      const Progress progress("Running");
      model.run(inputs, outputs);
    }
    NamedTensors results;
    for (size_t i = 0; i < outputs.size(); ++i) results[model.outputs()[i].name] = outputs[i];
    save(results, outputs, files);
    print(json_ ? formats::serialize_json(results) : report(model, outputs, files));
    return 0;
  }

 private:
  // The model chooses the keys, so they must not lead out of the folder.
  std::vector<std::string> outdir_files(const Model& model) const {
    std::vector<std::string> files;
    if (outdir_.empty()) return files;
    std::set<std::string> taken;
    for (const TensorSpec& output : model.outputs()) {
      std::string name = output.name + ".npy";
      std::replace(name.begin(), name.end(), '/', '_');
      require(taken.insert(name).second,
              "two outputs would both be saved as {}; use --output FILE.npz", in_quotes(name));
      files.push_back(std::filesystem::path(outdir_) / name);
      std::error_code error;
      require(overwrite_ || !std::filesystem::exists(files.back(), error),
              "{} exists; add --overwrite to replace it", in_quotes(files.back()));
    }
    return files;
  }

  void save(const NamedTensors& results, const std::vector<Tensor>& outputs,
            const std::vector<std::string>& files) const {
    const Progress progress("Saving the outputs");
    if (!output_.empty()) formats::write_tensor_file(output_, results);
    make_folders(outdir_);
    for (size_t i = 0; i < files.size(); ++i)
      formats::write_tensor_file(files[i], {{"", outputs[i]}});
  }

  std::string report(const Model& model, const std::vector<Tensor>& outputs,
                     const std::vector<std::string>& files) const {
    std::string text;
    for (size_t i = 0; i < outputs.size(); ++i) {
      text += fmt::format("{}  {}  {}", bold(printable(model.outputs()[i].name)),
                          outputs[i].dtype(), outputs[i].shape());
      const std::string& file = files.empty() ? output_ : files[i];
      text +=
          (file.empty() ? "\n" + tensor_text(outputs[i]) : "  saved in " + printable(file)) + "\n";
    }
    return text;
  }

  ModelOptions model_{*this};
  InputOptions inputs_{*this, InputOptions::Missing::LeftOut};
  std::string output_;
  std::string outdir_;
  bool overwrite_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }

}  // namespace headrace::cli
