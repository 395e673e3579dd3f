// The only user of CLI11, which is slow to compile.

#include "cli/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "cli/terminal.h"

namespace headrace::cli {
namespace {

constexpr size_t kHelpColumn = 30;

const Option* find_option(const Command& command, const std::string& name) {
  for (const Option& option : command.options()) {
    const std::vector<std::string> names = split_text(option.names, ',');
    if (std::find(names.begin(), names.end(), name) != names.end()) return &option;
  }
  return nullptr;
}

[[noreturn]] void refuse_option(const Command& command, const std::string& name) {
  std::vector<std::string> known = {"--help"};
  for (const Option& option : command.options()) {
    for (std::string& other : split_text(option.names, ',')) {
      if (other.starts_with("--")) known.push_back(std::move(other));
    }
  }
  throw UsageError("there is no option " + in_quotes(name) + suggestion(name, known));
}

// Refuses unknown options, and returns how many words are this command's own.
size_t count_own_words(const Command& command, const std::vector<std::string>& words) {
  const bool has_rest = command.rest_option().has_value();
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--") return has_rest ? i : words.size();
    if (word == "-h" || word == "--help") continue;
    const bool is_long = word.starts_with("--");
    const bool is_option = word.size() > 1 && word[0] == '-';
    const std::string name = word.substr(0, is_long ? word.find('=') : 2);
    const Option* option = is_option ? find_option(command, name) : nullptr;
    if (option == nullptr && has_rest && !is_long) return i;
    if (option == nullptr && is_option) refuse_option(command, is_long ? name : word);
    if (option == nullptr || name != word) continue;
    if (!option->value_name.empty() && ++i == words.size()) {
      throw UsageError(fmt::format("{0} needs a value: {0} {1}", name, option->value_name));
    }
  }
  return words.size();
}

std::string help_line(const Option& option) {
  std::string line = " ";
  for (const std::string& name : split_text(option.names, ',')) {
    line += (line.size() > 1 ? ", " : " ") + name;
  }
  if (!option.value_name.empty()) line += " " + option.value_name;
  line += line.size() + 2 > kHelpColumn ? "\n" + std::string(kHelpColumn, ' ')
                                        : std::string(kHelpColumn - line.size(), ' ');
  return line + option.help + "\n";
}

std::string help_text(const Command& command, const std::string& name) {
  std::string usage = "headrace " + name + " [OPTIONS]";
  std::string arguments;
  std::string options;
  for (const Option& option : command.options()) {
    (option.is_positional() ? arguments : options) += help_line(option);
    if (!option.is_positional()) continue;
    usage += option.required ? " " + option.names : " [" + option.names + "]";
  }
  if (const std::optional<Option>& rest = command.rest_option()) {
    usage += " [--] " + rest->names + "...";
    arguments += help_line(*rest);
  }
  std::string text = command.summary() + "\n\n" + bold("Usage:") + " " + usage + "\n";
  if (!arguments.empty()) text += "\n" + bold("Arguments:") + "\n" + arguments;
  text +=
      "\n" + bold("Options:") + "\n" + options + help_line({"-h,--help", "", "Print this help"});
  text += "\n" + bold("Examples:") + "\n";
  for (const std::string& example : command.examples()) text += "  " + example + "\n";
  return text;
}

CLI::Option* declare(CLI::App& app, const Option& option) {
  if (option.value_name.empty() && !option.is_positional()) {
    return app.add_flag(option.names)->disable_flag_override();
  }
  CLI::Option* declared = app.add_option(option.names, CLI::callback_t(), "");
  return declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void apply(const Option& option, const std::vector<std::string>& values) {
  const std::vector<std::string> names = split_text(option.names, ',');
  const std::string& name = names.size() > 1 && names[0].size() == 2 ? names[1] : names[0];
  if (values.empty() && option.required) throw UsageError(name + " is missing");
  if (values.size() > 1 && !option.repeats && !option.value_name.empty()) {
    throw UsageError(name + " is given more than once");
  }
  try {
    for (const std::string& value : values) option.set(value);
  } catch (const std::runtime_error& error) {
    throw UsageError(name + ": " + error.what());
  }
}

}  // namespace

bool parse_options(const Command& command, const std::string& name,
                   std::vector<std::string> words) {
  const size_t own = count_own_words(command, words);
  if (const std::optional<Option>& rest = command.rest_option()) {
    const size_t first = own + (own < words.size() && words[own] == "--" ? 1 : 0);
    for (size_t i = first; i < words.size(); ++i) rest->set(words[i]);
    words.resize(own);
  }

  CLI::App app;
  std::vector<const CLI::Option*> declared;
  for (const Option& option : command.options()) declared.push_back(declare(app, option));
  try {
    // CLI11 takes the words from the back.
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    print(help_text(command, name));
    return false;
  } catch (const CLI::ExtrasError&) {
    throw UsageError("too many arguments: " + quoted_list(app.remaining()));
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  for (size_t i = 0; i < declared.size(); ++i) apply(command.options()[i], declared[i]->results());
  return true;
}

}  // namespace headrace::cli
