#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cli/differences.h"
#include "cli/input_options.h"
#include "cli/model_options.h"
#include "cli/terminal.h"
#include "cli/usage.h"
#include "observe/json.h"
#include "observe/text.h"

namespace headrace::cli {
namespace {

using observe::Json;
using Tensors = std::vector<Tensor>;

constexpr int kTurns = 5;
constexpr size_t kMostTimedCalls = 100'000;

/// One of the two precisions.
struct Side {
  Tensors outputs;
  int64_t peak_bytes = 0;
  std::vector<double> latencies;

  double median() const {
    std::vector<double> sorted = latencies;
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }
};

struct LayerLoss {
  std::string name;
  /// The worst output's, when no other layer is reduced.
  double error;
};

Tensors outputs_of(const Model& model, const Tensors& inputs) {
  Tensors outputs(model.outputs().size());
  model.run(inputs, outputs);
  return outputs;
}

std::string number_text(const std::optional<double>& number, const char* format = "{:.2e}") {
  return number ? fmt::format(fmt::runtime(format), *number) : "";
}

// JSON has no infinity.
Json number_json(const std::optional<double>& number) {
  return number && std::isfinite(*number) ? Json(*number) : Json();
}

class Compare final : public Command {
 public:
  Compare()
      : Command("Compare a precision's speed, memory and answers with the graph's own",
                {"headrace compare saved_model/ --precision int8 --input x=x.npy",
                 "headrace compare bert/ --precision int8 --keep pooler --layers 10 --json"}) {
    option("--seconds", "S", "How long to time each precision (1)", seconds_);
    option("--layers", "N", "How many of the layers that lose most to name (5); 0 is quicker",
           shown_, 0);
    json_flag(json_);
    thread_options();
    dump_option();
  }

  int run() override {
    options_ = model_.load_options(input_options_.names());
    if (options_.precision == Precision::Original)
      throw UsageError("give --precision: int8, int8-weights, int4-weights or bfloat16");
    {
      Progress progress("Loading the model");
      measure(progress);
      if (shown_ > 0) measure_layers(progress);
    }
    print(json_ ? observe::json_text(as_json()) + "\n" : as_text());
    return 0;
  }

 private:
  Model load(Precision precision, const std::vector<std::string>& also_kept = {}) const {
    LoadOptions options = options_;
    options.precision = precision;
    options.keep.insert(options.keep.end(), also_kept.begin(), also_kept.end());
    return Model(model_.path(), options);
  }

  // Each peak is that of a load and a first call, with the other model out of the way. The smaller
  // comes first, in case the system does not let the peak be reset.
  void measure(Progress& progress) {
    {
      const Model model = load(options_.precision);
      inputs_ = input_options_.read(model);
      reduced_.outputs = outputs_of(model, inputs_);
      reduced_.peak_bytes = peak_memory();
      layers_ = model.reduced_layers();
      specs_ = model.outputs();
    }
    reset_peak_memory();
    const Model original = load(Precision::Original);
    original_.outputs = outputs_of(original, inputs_);
    original_.peak_bytes = peak_memory();

    progress.set_label("Measuring");
    const Model reduced = load(options_.precision);
    outputs_of(reduced, inputs_);
    for (int turn = 0; turn < kTurns; ++turn) {
      take_turn(original, original_);
      take_turn(reduced, reduced_);
    }
  }

  void take_turn(const Model& model, Side& side) const {
    Tensors outputs(model.outputs().size());
    const double start = wall_seconds();
    double last = start;
    for (size_t calls = 0;
         calls == 0 || (calls < kMostTimedCalls && last - start < seconds_ / kTurns); ++calls) {
      model.run(inputs_, outputs);
      const double now = wall_seconds();
      side.latencies.push_back(now - last);
      last = now;
    }
  }

  void measure_layers(Progress& progress) {
    for (const std::string& layer : layers_) {
      progress.set_label(fmt::format("Trying layer {} of {}", losses_.size() + 1, layers_.size()));
      std::vector<std::string> others;
      // A name that is a part of this layer's would keep it too.
      std::ranges::copy_if(layers_, std::back_inserter(others), [&](const std::string& other) {
        return !observe::contains("/" + layer + "/", "/" + other + "/");
      });
      const Tensors outputs = outputs_of(load(options_.precision, others), inputs_);
      double worst = 0;
      for (size_t i = 0; i < outputs.size(); ++i)
        worst = std::max(worst, difference_of(outputs[i], original_.outputs[i]).error);
      losses_.push_back({layer, worst});
    }
    std::ranges::sort(losses_, [](const LayerLoss& a, const LayerLoss& b) {
      return a.error != b.error ? a.error > b.error : a.name < b.name;
    });
    if (std::ssize(losses_) > shown_) losses_.resize(shown_);
  }

  Difference difference_at(size_t output) const {
    return difference_of(reduced_.outputs[output], original_.outputs[output]);
  }

  std::string as_text() const {
    observe::Table costs({"precision", ">latency", ">peak memory"});
    const auto add_side = [&](Precision precision, const Side& side) {
      costs.add({std::string(name_of(precision)), observe::duration_text(side.median()),
                 fmt::format("{:.0f} MB", static_cast<double>(side.peak_bytes) / 1e6)});
    };
    add_side(Precision::Original, original_);
    add_side(options_.precision, reduced_);
    observe::Table outputs({"output", ">error", ">largest difference", ">cosine"});
    for (size_t i = 0; i < specs_.size(); ++i) {
      const Difference difference = difference_at(i);
      outputs.add({printable(specs_[i].name), number_text(difference.error),
                   number_text(difference.largest), number_text(difference.cosine, "{:.6f}")});
    }
    observe::Table layers({"layer", ">error"});
    for (const auto& [name, error] : losses_) layers.add({printable(name), number_text(error)});

    std::string text =
        fmt::format("{} is {} as fast, with {} reduced.\n", name_of(options_.precision),
                    bold(fmt::format("{:.2f} times", original_.median() / reduced_.median())),
                    observe::counted(std::ssize(layers_), "layer"));
    text += costs.text("Speed and memory") + outputs.text("Outputs") +
            layers.text("The layers that lose most, each by itself (--keep leaves one alone)");
    text +=
        "\nAn error is relative to the original's length, or is the share of labels that "
        "changed.\n";
    if (input_options_.made_up().empty()) return text;
    return text + fmt::format("The values of {} were made up. Real ones, from --input, say more.\n",
                              quoted_list(input_options_.made_up()));
  }

  Json as_json() const {
    const auto side_json = [](const Side& side) {
      return Json{{"latency_ms", 1e3 * side.median()}, {"peak_memory_bytes", side.peak_bytes}};
    };
    Json outputs = Json::object();
    for (size_t i = 0; i < specs_.size(); ++i) {
      const Difference difference = difference_at(i);
      outputs[specs_[i].name] = {{"error", number_json(difference.error)},
                                 {"largest_difference", number_json(difference.largest)},
                                 {"cosine", number_json(difference.cosine)}};
    }
    Json layers = Json::array();
    for (const auto& [name, error] : losses_)
      layers.push_back({{"name", name}, {"error", number_json(error)}});
    return {{"precision", name_of(options_.precision)},
            {"speed_up", original_.median() / reduced_.median()},
            {"original", side_json(original_)},
            {"reduced", side_json(reduced_)},
            {"outputs", outputs},
            {"reduced_layers", layers_},
            {"worst_layers", layers},
            {"made_up", input_options_.made_up()}};
  }

  ModelOptions model_{*this};
  InputOptions input_options_{*this, InputOptions::Missing::MadeUp};
  double seconds_ = 1;
  int shown_ = 5;
  bool json_ = false;

  LoadOptions options_;
  Tensors inputs_;
  std::vector<TensorSpec> specs_;
  Side original_;
  Side reduced_;
  std::vector<std::string> layers_;
  std::vector<LayerLoss> losses_;
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<Compare>(); }

}  // namespace headrace::cli
