#include "cli/command.h"
#include "cli/terminal.h"
#include "observe/log/report.h"

namespace headrace::cli {
namespace {

class Log final : public Command {
 public:
  Log()
      : Command("Sum up a oneDNN verbose log, or say what differs between two",
                {"headrace log run.log", "headrace log frozen.log saved_model.log",
                 "ONEDNN_VERBOSE=2 python serve.py | headrace log -"}) {
    argument("A", "A log, or - for standard input", first_);
    argument("B", "A log to compare it with", second_, false);
    option("--top", "N", "Rows in each table (default 15)", top_);
    json_flag(json_);
  }

  int run() override {
    if (first_ == "-" && second_ == "-") throw UsageError("only one log can be standard input");
    const observe::LogSummary a = observe::read_log(first_);
    if (second_.empty()) {
      print(json_ ? observe::log_json(a) : observe::log_text(a, top_));
    } else {
      const observe::LogSummary b = observe::read_log(second_);
      print(json_ ? observe::log_comparison_json(a, b) : observe::log_comparison_text(a, b, top_));
    }
    return 0;
  }

 private:
  std::string first_, second_;
  int top_ = 15;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> log_command() { return std::make_unique<Log>(); }

}  // namespace headrace::cli
