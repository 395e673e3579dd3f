#include "runtime/budget.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/text.h"
#include "runtime/waiting.h"

namespace headrace::runtime {
namespace {

constexpr int64_t kDefaultSpin = kMillisecond;
constexpr int64_t kActiveSpin = 200 * kMillisecond;
constexpr int64_t kEndlessSpin = 3600 * kSecond;

using Parsed = std::optional<int64_t>;

/// How a variable is written. `parse` is given lower-case text.
struct Syntax {
  Parsed (*parse)(std::string_view);
  const char* expected;
};

Parsed parse_count(std::string_view text) {
  const Parsed count = whole_number(text);
  return count && *count >= 0 ? count : std::nullopt;
}

/// OpenMP takes a count for each level of nesting.
Parsed parse_counts(std::string_view text) {
  const auto levels = pieces(text, ',');
  return std::all_of(levels.begin(), levels.end(), parse_count) ? parse_count(levels[0]) : Parsed();
}

/// TensorFlow reads a negative count as "run ops on the calling thread".
Parsed parse_inter_op(std::string_view text) {
  const Parsed count = whole_number(text);
  return count && *count < 0 ? 1 : count;
}

Parsed parse_block_time(std::string_view text) {
  if (text == "infinite" || text == "infinity") return kEndlessSpin;
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const Parsed count = whole_number(text.substr(0, digits));
  const std::string_view suffix = trimmed(text.substr(digits));
  if (!count) return std::nullopt;
  for (const auto& [name, unit] : {std::pair{"", kMillisecond}, std::pair{"ms", kMillisecond},
                                   std::pair{"us", kMicrosecond}, std::pair{"s", kSecond}}) {
    if (suffix == name) return std::min(*count, kEndlessSpin / unit) * unit;
  }
  return std::nullopt;
}

Parsed parse_wait_policy(std::string_view text) {
  if (text == "active") return kActiveSpin;
  return text == "passive" ? Parsed(0) : std::nullopt;
}

Parsed code(Pinning pinning) { return static_cast<int64_t>(pinning); }

/// The type of affinity stands among modifiers and offsets, which have no effect here.
Parsed parse_affinity(std::string_view text) {
  bool only_modifiers = true;
  for (const std::string_view word : pieces(text, ',')) {
    if (word == "none" || word == "disabled") return code(Pinning::None);
    if (word == "compact" || word == "explicit") return code(Pinning::Close);
    if (word == "scatter" || word == "balanced") return code(Pinning::Spread);
    only_modifiers &= word.starts_with("granularity=") || word.ends_with("verbose") ||
                      word.ends_with("warnings") || word.ends_with("respect");
  }
  return only_modifiers ? code(Pinning::None) : std::nullopt;
}

Parsed parse_proc_bind(std::string_view text) {
  const std::string_view word = pieces(text, ',').front();
  if (word == "false") return code(Pinning::None);
  if (word == "spread") return code(Pinning::Spread);
  const bool close = word == "true" || word == "close" || word == "primary" || word == "master";
  return close ? code(Pinning::Close) : std::nullopt;
}

constexpr Syntax kCount{parse_count, "a number of threads"};
constexpr Syntax kCounts{parse_counts, "a number of threads"};
constexpr Syntax kInterOp{parse_inter_op, "a number of threads"};
constexpr Syntax kBlockTime{parse_block_time, "a number of milliseconds, or infinite"};
constexpr Syntax kWaitPolicy{parse_wait_policy, "ACTIVE or PASSIVE"};
constexpr Syntax kAffinity{parse_affinity, "compact, scatter, balanced, none or disabled"};
constexpr Syntax kProcBind{parse_proc_bind, "true, false, close or spread"};

/// One value, which goes to the first source that offers one.
class Choice {
 public:
  Choice(std::string name, const Environment& environment, Budget& budget)
      : environment_(environment), budget_(budget), setting_{.name = std::move(name)} {}

  /// A count of zero leaves the choice to the next source, as it does in TensorFlow.
  void offer_count(int64_t count, const std::string& source) {
    if (count > 0) offer(count, source, std::to_string(count));
  }
  void offer_count(const char* variable, const Syntax& syntax) {
    offer_count(read(variable, syntax).value_or(0), variable);
  }
  void offer_variable(const char* variable, const Syntax& syntax) {
    if (const Parsed value = read(variable, syntax))
      offer(*value, variable, environment_(variable));
  }
  void otherwise(int64_t value, const std::string& source) {
    if (!chosen_) offer(value, source, "");
  }
  void limit(int64_t most, const std::string& reason) {
    if (value_ <= most) return;
    setting_.overruled.push_back(
        fmt::format("{} asks for {}, but {}", setting_.source, value_, reason));
    value_ = most;
  }

  bool chosen() const { return chosen_; }
  int64_t value() const { return value_; }
  void report(std::string shown) {
    setting_.value = std::move(shown);
    budget_.settings.push_back(setting_);
  }

 private:
  void offer(int64_t value, const std::string& source, const std::string& shown) {
    if (!chosen_) {
      chosen_ = true;
      value_ = value;
      setting_.source = source;
    } else if (value != value_) {
      setting_.overruled.push_back(
          fmt::format("{} asks for {}, but {} comes first", source, shown, setting_.source));
    }
  }

  Parsed read(const char* variable, const Syntax& syntax) {
    const char* raw = environment_(variable);
    const std::string text = lower_case(trimmed(raw != nullptr ? raw : ""));
    if (text.empty()) return std::nullopt;
    const Parsed value = syntax.parse(text);
    if (!value) {
      budget_.warnings.push_back(
          fmt::format("{}={} is ignored: expected {}", variable, in_quotes(raw), syntax.expected));
      setting_.overruled.push_back(budget_.warnings.back());
    }
    return value;
  }

  const Environment& environment_;
  Budget& budget_;
  Setting setting_;
  bool chosen_ = false;
  int64_t value_ = 0;
};

void describe_machine(const Machine& machine, const Requests& requests, Budget& budget) {
  budget.settings = {
      {"cpus", format_cpus(machine.cpus), requests.confined ? "--cpus" : "affinity mask"},
      {"cores", std::to_string(machine.cores), "topology"},
      {"quota", machine.quota ? fmt::format("{:g}", machine.quota->cpus) : "none",
       machine.quota ? machine.quota->file : "cgroup"}};
}

void choose_threads(const Machine& machine, const Requests& requests,
                    const Environment& environment, Budget& budget) {
  Choice choice("threads", environment, budget);
  choice.offer_count(requests.forced, "force_threads");
  choice.offer_count("HEADRACE_FORCE_THREADS", kCount);
  budget.forced = choice.chosen();
  choice.offer_count(requests.limit, "threadpoolctl");
  choice.offer_count(requests.threads, requests.threads_source);
  choice.offer_count("HEADRACE_THREADS", kCount);
  choice.offer_count(requests.intra_op, "tf.config.threading");
  choice.offer_count("TF_NUM_INTRAOP_THREADS", kCount);
  choice.offer_count("OMP_NUM_THREADS", kCounts);
  choice.offer_count("MKL_NUM_THREADS", kCount);
  if (machine.quota && machine.quota->cpus < machine.cores) {
    choice.otherwise(std::max<int64_t>(1, static_cast<int64_t>(machine.quota->cpus)), "quota");
  }
  choice.otherwise(machine.cores, "cores");

  if (!budget.forced) {
    choice.limit(std::ssize(machine.cpus),
                 fmt::format("the process may use only CPUs {}", format_cpus(machine.cpus)));
    if (machine.quota) {
      choice.limit(static_cast<int64_t>(std::ceil(machine.quota->cpus)),
                   fmt::format("the CPU quota is {:g}", machine.quota->cpus));
    }
  }
  choice.limit(kMaxThreads, fmt::format("the pool holds at most {}", kMaxThreads));
  budget.threads = static_cast<int>(choice.value());
  choice.report(std::to_string(budget.threads));
}

void choose_branches(const Requests& requests, const Environment& environment, Budget& budget) {
  Choice choice("branches", environment, budget);
  choice.offer_count(requests.inter_op < 0 ? 1 : requests.inter_op, "tf.config.threading");
  choice.offer_count("TF_NUM_INTEROP_THREADS", kInterOp);
  choice.otherwise(budget.threads, "threads");
  choice.limit(budget.threads, fmt::format("the budget is {}", budget.threads));
  budget.branches = static_cast<int>(choice.value());
  choice.report(std::to_string(budget.branches));
}

void choose_spin(const Environment& environment, Budget& budget) {
  Choice choice("spin", environment, budget);
  choice.offer_variable("KMP_BLOCKTIME", kBlockTime);
  choice.offer_variable("OMP_WAIT_POLICY", kWaitPolicy);
  choice.otherwise(kDefaultSpin, "default");
  budget.spin = choice.value();
  choice.report(fmt::format("{} ms", static_cast<double>(budget.spin) / kMillisecond));
}

void choose_pinning(const Environment& environment, Budget& budget) {
  Choice choice("pinning", environment, budget);
  choice.offer_variable("KMP_AFFINITY", kAffinity);
  choice.offer_variable("OMP_PROC_BIND", kProcBind);
  choice.otherwise(static_cast<int64_t>(Pinning::None), "default");
  budget.pinning = static_cast<Pinning>(choice.value());
  switch (budget.pinning) {
    case Pinning::None: choice.report("none"); break;
    case Pinning::Close: choice.report("close"); break;
    case Pinning::Spread: choice.report("spread"); break;
  }
}

}  // namespace

Budget choose_budget(const Machine& machine, const Requests& requests,
                     const Environment& environment) {
  Budget budget;
  describe_machine(machine, requests, budget);
  choose_threads(machine, requests, environment, budget);
  choose_branches(requests, environment, budget);
  choose_spin(environment, budget);
  choose_pinning(environment, budget);
  return budget;
}

CpuList place_threads(const std::vector<CpuList>& cores, int threads, Pinning pinning) {
  const auto count = static_cast<size_t>(threads);
  const bool gaps = pinning == Pinning::Spread && count < cores.size();
  CpuList places;
  for (size_t thread = 0; thread < count; ++thread) {
    const CpuList& core = cores[gaps ? thread * cores.size() / count : thread % cores.size()];
    places.push_back(core[thread / cores.size() % core.size()]);
  }
  return places;
}

}  // namespace headrace::runtime
