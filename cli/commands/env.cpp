#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "headrace/environment.h"
#include "observe/json.h"

namespace headrace::cli {
namespace {

std::string as_text(const std::vector<Setting>& settings) {
  size_t width = 0;
  for (const Setting& setting : settings) width = std::max(width, setting.value.size());
  std::string text = bold(fmt::format("{:<11}{:<{}}  from", "setting", "value", width)) + "\n";
  for (const Setting& setting : settings) {
    text += fmt::format("{:<11}{:<{}}  {}\n", setting.name, printable(setting.value), width,
                        printable(setting.source));
    for (const std::string& sentence : setting.overruled) {
      text += fmt::format("{:<11}{}\n", "", red(printable(sentence)));
    }
  }
  return text;
}

std::string as_json(const std::vector<Setting>& settings) {
  observe::Json all = observe::Json::object();
  for (const Setting& setting : settings) {
    all[setting.name] = {
        {"value", setting.value}, {"source", setting.source}, {"overruled", setting.overruled}};
  }
  return observe::json_text(all) + "\n";
}

class Env final : public Command {
 public:
  Env()
      : Command("Show the CPU, the vector width and the thread budget, and where each came from",
                {"headrace env", "OMP_NUM_THREADS=4 headrace env --json"}) {
    thread_options();
    json_flag(json_);
  }

  int run() override {
    print(json_ ? as_json(environment()) : as_text(environment()));
    return 0;
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> env_command() { return std::make_unique<Env>(); }

}  // namespace headrace::cli
