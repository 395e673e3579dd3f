#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "cli/command.h"
#include "platform/process.h"

namespace headrace::cli {
namespace {

/// The Python of the environment that this program is installed in, or else the one on the PATH.
std::string find_python() {
  const std::filesystem::path program = platform::program_path();
  const std::filesystem::path beside = program.parent_path() / "python3";
  return !program.empty() && access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3";
}

class Python : public Command {
 public:
  Python()
      : Command(
            "Run an unchanged script, with its functions, Keras models and sessions on headrace",
            {"headrace python train.py --epochs 5", "headrace python --cpus 0-3 train.py",
             "headrace python -m package.train",
             "mpirun -n 4 headrace python --distributed train.py"}) {
    add({"--cpus", "LIST", "Run only on these CPUs, such as 0-3,8",
         [this](const std::string& list) { passed_on_.push_back("--cpus=" + list); }});
    option("--threads", "N", "The most threads that compute at once", threads_);
    flag("--distributed", "Train on all the ranks that mpirun has started", distributed_);
    flag("--profile", "Show time by op and layer when the script ends", profile_);
    for (const std::string form : {"html", "trace", "json"}) {
      add({"--profile-" + form, "FILE",
           "Write the profile as `headrace profile --" + form + "` does",
           [this, form](const std::string& path) {
             passed_on_.push_back(fmt::format("--profile-{}={}", form, path));
           }});
    }
    dump_option();
    rest("SCRIPT", "The script, or -m and a module, and its arguments", script_);
  }

  int run() override {
    if (script_.empty()) throw UsageError("name a script to run");
    std::vector<std::string> words = {find_python(), "-m", "headrace"};
    if (threads_ > 0) words.push_back(fmt::format("--threads={}", threads_));
    if (distributed_) words.emplace_back("--distributed");
    if (profile_) words.emplace_back("--profile");
    words.insert(words.end(), passed_on_.begin(), passed_on_.end());
    words.insert(words.end(), script_.begin(), script_.end());

    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(arguments[0], arguments.data());
    fail(ErrorCode::NotFound, "cannot start {}: {}", words[0],
         std::generic_category().message(errno));
  }

 private:
  int threads_ = 0;
  bool distributed_ = false;
  bool profile_ = false;
  std::vector<std::string> passed_on_;
  std::vector<std::string> script_;
};

}  // namespace

std::unique_ptr<Command> python_command() { return std::make_unique<Python>(); }

}  // namespace headrace::cli
