#include "formats/packed/keras_export.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "formats/packed/archive.h"
#include "formats/tensors/numbers.h"
#include "headrace/keras.h"
#include "platform/process.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// The text of python/headrace/_keras/export.py. It is built in, so any Python with Keras will do.
constexpr const char* kScript =
#include "formats/keras_export.py.inc"
    ;
/// Sets the search path before any import, so that nothing comes from the working folder by chance.
constexpr const char* kLauncher =
    "import sys; sys.path[:] = sys.argv[6:] or filter(None, sys.path); exec(sys.argv.pop(1))";

struct Python {
  std::string program;
  Words module_path;
};

struct Choice {
  ForkSafe<> mutex;
  Python python;
};

Choice& choice() {
  static Choice only;
  return only;
}

Python find_python() {
  if (const char* named = std::getenv("HEADRACE_KERAS_PYTHON"); named != nullptr && *named != '\0')
    return {named};
  {
    const std::lock_guard lock(choice().mutex);
    if (!choice().python.program.empty()) return choice().python;
  }
  const fs::path beside = fs::path(platform::program_path()).replace_filename("python3");
  return {beside.is_absolute() && access(beside.c_str(), X_OK) == 0 ? beside.string() : "python3"};
}

/// Runs a program to its end, with all that it prints in `log`. Gives 0, or why it did not start.
int run_program(Words words, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files{};
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // The server's threads block Ctrl-C, which must still end the program.
  posix_spawnattr_t settings{};
  posix_spawnattr_init(&settings);
  sigset_t none{};
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&settings, &none);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &files, &settings, arguments.data(), environ);
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  while (error == 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  return error;
}

std::string last_line(std::string_view text) {
  text = trimmed(text);
  return printable(text.substr(text.rfind('\n') + 1, 500));
}

}  // namespace

void set_keras_python(std::string program, std::vector<std::string> module_path) {
  const std::lock_guard lock(choice().mutex);
  choice().python = {std::move(program), std::move(module_path)};
}

// The script answers in a file: a line with an error's code, which is 0 for none, and its message.
// An exit status would be lost in a host that ignores SIGCHLD.
void formats::export_keras_file(const InputFile& file, const std::string& title,
                                const fs::path& result, const fs::path& scratch) {
  const Python python = find_python();
  const fs::path answer = scratch / "answer";
  const fs::path log = scratch / "log";
  Words words = {python.program,
                 "-c",
                 kLauncher,
                 kScript,
                 fs::absolute(file.path()),
                 result,
                 std::to_string(most_unpacked_bytes(file.size())),
                 answer};
  words.insert(words.end(), python.module_path.begin(), python.module_path.end());
  if (const int error = run_program(std::move(words), log)) {
    fail(ErrorCode::Unimplemented,
         "{} is a Keras file, whose first load needs a Python with Keras, but {} cannot start: {}. "
         "HEADRACE_KERAS_PYTHON names another",
         title, in_quotes(python.program), std::generic_category().message(error));
  }
  const std::string text = fs::exists(answer) ? read_file(answer) : "";
  const std::string_view first_line = std::string_view(text).substr(0, text.find('\n'));
  const std::optional<uint64_t> code = parse_unsigned(first_line);
  if (!code) {
    fail(ErrorCode::FailedPrecondition, "{} ended before it had exported the Keras file {}: {}",
         in_quotes(python.program), title, last_line(read_file(log)));
  }
  if (*code != 0) {
    fail(static_cast<ErrorCode>(*code), "cannot load the Keras file {}: {}", title,
         printable(trimmed(std::string_view(text).substr(first_line.size()))));
  }
}

}  // namespace headrace
