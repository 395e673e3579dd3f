#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/installation.h"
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

// These are long, and would stretch the table.
std::string build_text(const std::vector<Setting>& settings) {
  std::string text = settings.empty() ? "" : "\n" + bold("to build a C or C++ program") + "\n";
  for (const Setting& setting : settings)
    text += fmt::format("{:<11}{}\n", setting.name, printable(setting.value));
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
      : Command("Show the CPU, the vector width, the thread budget, and the flags to build with",
                {"headrace env", "OMP_NUM_THREADS=4 headrace env --json",
                 "cc program.c $(headrace env --cflags --libs)"}) {
    thread_options();
    flag("--cflags", "Print only the compiler's flags for the C and C++ headers", cflags_);
    flag("--libs", "Print only the linker's flags for libtensorflow and libheadrace", libs_);
    json_flag(json_);
  }

  int run() override {
    const std::vector<Setting> build = build_settings();
    if (cflags_ || libs_) {
      print(flags_in(build));
      return 0;
    }
    std::vector<Setting> settings = environment();
    if (json_) settings.insert(settings.end(), build.begin(), build.end());
    print(json_ ? as_json(settings) : as_text(settings) + build_text(build));
    return 0;
  }

 private:
  std::string flags_in(const std::vector<Setting>& build) const {
    if (json_) throw UsageError("--json gives all the flags, so it takes no --cflags or --libs");
    if (build.empty())
      fail(ErrorCode::NotFound, "this copy of headrace was not installed with its headers");
    std::string text;
    for (const Setting& setting : build) {
      if ((cflags_ && setting.name == "cflags") || (libs_ && setting.name == "libs"))
        text += (text.empty() ? "" : " ") + setting.value;
    }
    return text + "\n";
  }

  bool cflags_ = false;
  bool libs_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> env_command() { return std::make_unique<Env>(); }

}  // namespace headrace::cli
