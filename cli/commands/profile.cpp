#include "headrace/profile.h"

#include <chrono>
#include <cstdio>

#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/input_options.h"
#include "cli/model_options.h"
#include "cli/terminal.h"

namespace headrace::cli {
namespace {

class ProfileCommand final : public Command {
 public:
  ProfileCommand()
      : Command("Show a model's time by op and layer",
                {"headrace profile saved_model/ --batch 8",
                 "headrace profile frozen.pb --input x=x.npy --html profile.html"}) {
    option("--runs", "N", "Calls to profile (default: a second's worth, 3 to 1000)", runs_);
    option("--top", "N", "Rows in each table (default 15)", top_);
    option("--html", "FILE", "Write a page with layers, a timeline and a roofline", html_);
    option("--trace", "FILE", "Write a Chrome trace, for Perfetto", trace_);
    json_flag(json_);
    thread_options();
    dump_option();
  }

  int run() override {
    for (const std::string& path : {html_, trace_}) {
      if (!path.empty()) const OutputFile trial(path);
    }
    Profile profile(model_.path());
    run_model(profile);
    if (!inputs_.made_up().empty() && !json_) {
      print_error("made up the inputs " + quoted_list(inputs_.made_up()));
    }
    if (!html_.empty()) write_file(html_, profile.html());
    if (!trace_.empty()) write_file(trace_, profile.trace());
    print(json_ ? profile.json() : profile.text(top_));
    return 0;
  }

 private:
  void run_model(Profile& profile) {
    constexpr int kFewestRuns = 3, kMostRuns = 1000;
    Progress progress("Loading");
    const Model model = model_.load(inputs_.names());
    const std::vector<Tensor> inputs = inputs_.read(model);
    std::vector<Tensor> outputs(model.outputs().size());
    progress.set_label("Profiling");
    model.run(inputs, outputs);  // This one compiles.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    for (int done = 1; done < (runs_ > 0 ? runs_ : kMostRuns); ++done) {
      if (runs_ == 0 && done >= kFewestRuns && std::chrono::steady_clock::now() > deadline) break;
      model.run(inputs, outputs);
    }
    profile.stop();
  }

  ModelOptions model_{*this};
  InputOptions inputs_{*this, InputOptions::Missing::MadeUp};
  std::string html_, trace_;
  int runs_ = 0, top_ = 15;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> profile_command() { return std::make_unique<ProfileCommand>(); }

}  // namespace headrace::cli
