#pragma once

// To add `headrace NAME`, write commands/NAME.cpp with a subclass of Command and
//
//   std::unique_ptr<Command> NAME_command() { return std::make_unique<Name>(); }

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace headrace::cli {

/// A mistake on the command line. The exit status is 2; for a headrace::Error it is 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Option {
  /// "-o,--output", or for a positional argument a bare "MODEL".
  std::string names;
  /// What the help calls its value. Empty for a flag and for a positional argument.
  std::string value_name;
  std::string help;
  /// Called with each value given. It may throw a UsageError or an Error, both of which are bad
  /// usage.
  std::function<void(const std::string&)> set;
  bool repeats = false;
  bool required = false;

  bool is_positional() const { return !names.starts_with('-'); }
};

/// A subclass declares its options in its constructor, and they are set before `run`.
class Command {
 public:
  /// `summary` is one line. Each example is a whole command line.
  Command(std::string summary, std::vector<std::string> examples);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  /// Returns the exit status.
  virtual int run() = 0;
  /// Lets a command take another program's spellings of its options.
  virtual std::vector<std::string> in_usual_form(std::vector<std::string> words) { return words; }

  // The reference that these return is valid until the next option is added.
  Option& add(Option option);
  Option& flag(std::string names, std::string help, bool& target);
  Option& option(std::string names, std::string value_name, std::string help, std::string& target);
  Option& option(std::string names, std::string value_name, std::string help,
                 std::optional<std::string>& target);
  Option& option(std::string names, std::string value_name, std::string help,
                 std::vector<std::string>& target);
  /// Takes a whole number that is at least `least`.
  Option& option(std::string names, std::string value_name, std::string help, int& target,
                 int least = 1);
  /// Takes a finite number above zero.
  Option& option(std::string names, std::string value_name, std::string help, double& target);
  /// A positional argument.
  Option& argument(std::string name, std::string help, std::string& target, bool required = true);
  /// Another program's command line: everything after `--`, or from the first word that is neither
  /// a long option nor one of this command's short ones.
  void rest(std::string name, std::string help, std::vector<std::string>& target);

  /// --json.
  void json_flag(bool& target);
  /// --threads and --cpus, which take effect as they are parsed.
  void thread_options();
  /// --dump, which sets HEADRACE_DUMP.
  void dump_option();

  const std::string& summary() const { return summary_; }
  const std::vector<std::string>& examples() const { return examples_; }
  const std::vector<Option>& options() const { return options_; }
  const std::optional<Option>& rest_option() const { return rest_; }

 private:
  std::string summary_;
  std::vector<std::string> examples_;
  std::vector<Option> options_;
  std::optional<Option> rest_;
};

/// Throws a UsageError unless all of `text` is a whole number that is at least `least`.
int whole_number(const std::string& text, int least);

}  // namespace headrace::cli
