// Picks the command, and turns errors into messages and exit statuses.

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <new>

#include "base/termination.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/parser.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "headrace/error.h"

namespace headrace::cli {

#define HR_COMMAND(name) std::unique_ptr<Command> name##_command();
#include "cli/commands.inc"
#undef HR_COMMAND

namespace {

constexpr int kBadModelOrInput = 1;
constexpr int kBadUsage = 2;

struct Entry {
  std::string name;
  std::unique_ptr<Command> (*make)();
};

std::vector<Entry> all_commands() {
  return {
#define HR_COMMAND(name) {#name, name##_command},
#include "cli/commands.inc"
#undef HR_COMMAND
  };
}

std::string overview() {
  std::string text = "Runs TensorFlow models on CPUs.\n\n" + bold("Usage:") +
                     " headrace COMMAND [OPTIONS]\n\n" + bold("Commands:") + "\n";
  for (const Entry& entry : all_commands()) {
    text += fmt::format("  {:<12}{}\n", entry.name, entry.make()->summary());
  }
  return text + "\n" + bold("Options:") +
         "\n"
         "  --version   Print the version\n"
         "  -h, --help  Print this help; `headrace COMMAND --help` gives a command's\n\n" +
         bold("Examples:") +
         "\n"
         "  headrace show saved_model/\n"
         "  headrace run saved_model/ --input x=x.npy -o out.npz\n";
}

[[noreturn]] void refuse_command(const std::string& word) {
  std::vector<std::string> names = {"--help", "--version"};
  for (const Entry& entry : all_commands()) names.push_back(entry.name);
  std::string hint = suggestion(word, names);
  std::error_code error;
  if (hint.empty() && std::filesystem::exists(word, error)) {
    hint = fmt::format("; try `headrace {} {}`", word.ends_with(".py") ? "python" : "show", word);
  }
  if (hint.empty() && word.starts_with('-')) hint = "; options come after the command";
  throw UsageError("there is no command " + in_quotes(word) + hint);
}

/// Sets `help` to the command line that explains a usage error.
int dispatch(std::vector<std::string> words, std::string& help) {
  if (words.empty()) throw UsageError("a command is missing\n\n" + overview());
  if (words.size() == 2 && words[0] == "help") words = {words[1], "--help"};
  const std::string name = words[0];
  if (name == "--help" || name == "-h" || name == "help") {
    print(overview());
    return 0;
  }
  // `serve` takes all of tensorflow_model_server's flags, this one included.
  if (name == "--version" || name == "-V" ||
      (name == "serve" && std::ranges::count(words, "--version") > 0)) {
    print("headrace " HEADRACE_VERSION "\n");
    return 0;
  }
  help = "\nSee `headrace --help`.";
  for (const Entry& entry : all_commands()) {
    if (entry.name != name) continue;
    help = "\nSee `headrace " + name + " --help`.";
    const std::unique_ptr<Command> command = entry.make();
    words = command->in_usual_form({words.begin() + 1, words.end()});
    return parse_options(*command, name, std::move(words)) ? command->run() : 0;
  }
  refuse_command(name);
}

int run_program(std::vector<std::string> words) {
  std::string help;
  try {
    return dispatch(std::move(words), help);
  } catch (const UsageError& error) {
    print_error(std::string(trimmed(error.what())) + help);
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const Error& error) {
    print_error(error.what());
  } catch (const std::exception& error) {
    print_error(fmt::format("{}. This is a bug in headrace; please report it", error.what()));
  }
  return kBadModelOrInput;
}

/// That program has only the one job, and one status for every failure.
int run_as_tensorflow_server(std::vector<std::string> words) {
  constexpr int kFailedStart = 255;
  words.insert(words.begin(), "serve");
  return run_program(std::move(words)) == 0 ? 0 : kFailedStart;
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  headrace::clean_up_on_termination();
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  return headrace::cli::runs_as_tensorflow_server()
             ? headrace::cli::run_as_tensorflow_server(std::move(words))
             : headrace::cli::run_program(std::move(words));
}
