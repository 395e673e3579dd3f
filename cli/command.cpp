#include "cli/command.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "base/text.h"
#include "formats/tensors/numbers.h"
#include "headrace/threads.h"

namespace headrace::cli {

int whole_number(const std::string& text, int least) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw UsageError(
        fmt::format("expected a whole number from {} up, got {}", least, in_quotes(text)));
  }
  return value;
}

Command::Command(std::string summary, std::vector<std::string> examples)
    : summary_(std::move(summary)), examples_(std::move(examples)) {}

Option& Command::add(Option option) { return options_.emplace_back(std::move(option)); }

Option& Command::flag(std::string names, std::string help, bool& target) {
  return add(
      {std::move(names), "", std::move(help), [&target](const std::string&) { target = true; }});
}

Option& Command::option(std::string names, std::string value_name, std::string help,
                        std::string& target) {
  return add({std::move(names), std::move(value_name), std::move(help),
              [&target](const std::string& text) {
                if (text.empty()) throw UsageError("the value is empty");
                target = text;
              }});
}

Option& Command::option(std::string names, std::string value_name, std::string help,
                        std::optional<std::string>& target) {
  return add({std::move(names), std::move(value_name), std::move(help),
              [&target](const std::string& text) { target = text; }});
}

Option& Command::option(std::string names, std::string value_name, std::string help,
                        std::vector<std::string>& target) {
  return add({std::move(names), std::move(value_name), std::move(help),
              [&target](const std::string& text) { target.push_back(text); }, true});
}

Option& Command::option(std::string names, std::string value_name, std::string help, int& target,
                        int least) {
  return add({std::move(names), std::move(value_name), std::move(help),
              [&target, least](const std::string& text) { target = whole_number(text, least); }});
}

Option& Command::option(std::string names, std::string value_name, std::string help,
                        double& target) {
  return add({std::move(names), std::move(value_name), std::move(help),
              [&target](const std::string& text) {
                target = formats::parse_real(text).value_or(0);
                if (!std::isfinite(target) || target <= 0) {
                  throw UsageError("expected a number above zero, got " + in_quotes(text));
                }
              }});
}

Option& Command::argument(std::string name, std::string help, std::string& target, bool required) {
  Option& added = option(std::move(name), "", std::move(help), target);
  added.required = required;
  return added;
}

void Command::rest(std::string name, std::string help, std::vector<std::string>& target) {
  rest_ = {std::move(name), "", std::move(help),
           [&target](const std::string& word) { target.push_back(word); }, true};
}

void Command::json_flag(bool& target) { flag("--json", "Print JSON instead of text", target); }

void Command::thread_options() {
  add({"--cpus", "LIST", "Run only on these CPUs, such as 0-3,8",
       [](const std::string& list) { set_cpus(list); }});
  add({"--threads", "N", "The most threads that compute at once",
       [](const std::string& text) { set_threads(whole_number(text, 1), "--threads"); }});
}

void Command::dump_option() {
  add({"--dump", "DIR", "Write the IR, the plan and each kernel's code to this folder",
       [](const std::string& folder) {
         if (folder.empty()) throw UsageError("the value is empty");
         setenv("HEADRACE_DUMP", std::filesystem::absolute(folder).c_str(), 1);
       }});
}

}  // namespace headrace::cli
