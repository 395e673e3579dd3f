#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "cli/model_options.h"
#include "cli/specs.h"
#include "cli/terminal.h"
#include "formats/models/model_file.h"

namespace headrace::cli {
namespace {

class Freeze final : public Command {
 public:
  Freeze()
      : Command("Write a model as one GraphDef, with constants for its variables",
                {"headrace freeze saved_model/ -o frozen.pb",
                 "headrace freeze saved_model/ --signature encode -o encoder.pbtxt"}) {
    option("-o,--output", "FILE", "The file to write: binary, or text if it ends in .pbtxt",
           output_)
        .required = true;
    json_flag(json_);
  }

  int run() override {
    std::error_code error;
    if (std::filesystem::equivalent(model_.path(), output_, error) ||
        std::filesystem::equivalent(formats::identify_model(model_.path()).file, output_, error)) {
      throw UsageError("--output names the model's own file, " + in_quotes(output_));
    }
    if (model_.load_options().precision != Precision::Original)
      print_error(
          "warning: a frozen graph holds the original weights; give --precision when you run it");
    const Model model = model_.load();
    {
      const Progress progress("Writing the graph");
      model.freeze(output_);
    }
    const uintmax_t size = std::filesystem::file_size(output_, error);
    const uintmax_t bytes = error ? 0 : size;
    if (json_) {
      print(observe::json_text({{"file", output_},
                                {"bytes", bytes},
                                {"inputs", specs_json(model.inputs())},
                                {"outputs", specs_json(model.outputs())}}) +
            "\n");
    } else {
      print(fmt::format("Wrote {} ({} bytes)\n{}", printable(output_), bytes,
                        specs_text(model.inputs(), model.outputs())));
    }
    return 0;
  }

 private:
  ModelOptions model_{*this};
  std::string output_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> freeze_command() { return std::make_unique<Freeze>(); }

}  // namespace headrace::cli
