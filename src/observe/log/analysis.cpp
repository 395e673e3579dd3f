#include "observe/log/analysis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

namespace headrace::observe {
namespace {

/// A cost is worth a finding from this share of the time on.
constexpr double kNotable = 0.1;

std::string tally_text(const Tally& tally) {
  return fmt::format("{:.4f} ms in {}", tally.milliseconds, counted(tally.calls, "call"));
}

/// The layout of one operand: "Acdb8a" from "wei:f32:a:blocked:Acdb8a::f0", or from MKL-DNN's
/// "fwei:OIhw8i8o" and "out:f32_OIhw8i8o".
std::string_view layout_of(std::string_view descriptors, std::string_view role,
                           std::string_view legacy_role) {
  constexpr std::string_view kBlocked = "blocked:";
  for (std::string_view descriptor : split(descriptors, ' ')) {
    if (descriptor.starts_with(legacy_role)) {
      return descriptor.substr(descriptor.find_last_of(":_") + 1);
    }
    const size_t at = descriptor.find(kBlocked);
    if (descriptor.starts_with(role) && at != std::string_view::npos) {
      descriptor.remove_prefix(at + kBlocked.size());
      return descriptor.substr(0, descriptor.find(':'));
    }
  }
  return {};
}

/// The named extents of a problem such as "mb1_ic3oc32_ih416kh3".
std::map<std::string, int64_t> extents_of(std::string_view problem) {
  constexpr int64_t kLargest = int64_t{1} << 40;
  std::map<std::string, int64_t> extents;
  std::string name;
  bool in_number = false;
  for (char c : problem) {
    const bool digit = c >= '0' && c <= '9';
    if (digit) {
      extents[name] = std::min(extents[name] * 10 + (c - '0'), kLargest);
    } else {
      if (in_number) name.clear();
      if (c != '_' && name.size() < 4) name += c;
    }
    in_number = digit;
  }
  return extents;
}

/// The shape of a primitive's weights as a reorder would spell it, or nothing.
std::string weights_shape(const LogEntry& entry) {
  if (entry.primitive == "matmul") {
    const auto operands = split(entry.problem, ':');
    return operands.size() > 1 ? std::string(operands[1]) : "";
  }
  const bool convolution = entry.primitive.ends_with("convolution");
  if (!convolution && entry.primitive != "inner_product") return "";
  auto extents = extents_of(entry.problem);
  const int64_t groups = std::max<int64_t>(extents["g"], 1);
  std::string shape = groups > 1 ? fmt::format("{}x", groups) : "";
  shape += fmt::format("{}x{}", extents["oc"] / groups, extents["ic"] / groups);
  for (const char axis : {'d', 'h', 'w'}) {
    const int64_t extent = extents[{convolution ? 'k' : 'i', axis}];
    if (extent > 0) shape += fmt::format("x{}", extent);
  }
  return shape;
}

/// The reorders that produce weights of one shape and layout, and the primitives that read them.
struct WeightTraffic {
  Tally reorders;
  int64_t uses = 0;
  int64_t first_use = INT64_MAX, last_reorder = 0;

  bool on_every_call() const {
    return uses > 1 && reorders.calls * 10 >= uses * 9 && last_reorder > first_use;
  }
};
using WeightKey = std::pair<std::string, std::string_view>;

std::map<WeightKey, WeightTraffic> weight_traffic(const LogSummary& log) {
  std::map<WeightKey, WeightTraffic> traffic;
  for (const LogEntry& entry : log.entries) {
    std::string shape = weights_shape(entry);
    if (shape.empty() || entry.executions.calls == 0) continue;
    if (entry.propagation == "backward_weights") continue;  // It writes them.
    WeightTraffic& weights =
        traffic[{std::move(shape), layout_of(entry.descriptors, "wei", "fwei:")}];
    weights.uses += entry.executions.calls;
    weights.first_use = std::min(weights.first_use, entry.first);
  }
  for (const LogEntry& entry : log.entries) {
    if (entry.primitive != "reorder" || entry.implementation == kPacking) continue;
    const auto found = traffic.find({entry.problem, layout_of(entry.descriptors, "dst", "out:")});
    if (found == traffic.end()) continue;
    found->second.reorders += entry.executions;
    found->second.last_reorder = std::max(found->second.last_reorder, entry.last);
  }
  return traffic;
}

void find_reorders(const LogSummary& log, std::vector<Finding>& findings) {
  const double total = log.executions.milliseconds;
  Tally of_weights;
  Tally repeated;
  std::string example;
  double worst = -1;
  for (const LogEntry& entry : log.entries) {
    if (entry.implementation == kPacking) of_weights += entry.executions;
  }
  for (const auto& [key, weights] : weight_traffic(log)) {
    of_weights += weights.reorders;
    if (!weights.on_every_call()) continue;
    repeated += weights.reorders;
    if (weights.reorders.milliseconds <= worst) continue;
    worst = weights.reorders.milliseconds;
    example = fmt::format("Weights of shape {} were reordered {} times for {} uses.", key.first,
                          weights.reorders.calls, weights.uses);
  }
  if (repeated.calls > 0) {
    findings.push_back(
        {"weights-reordered", "Weights are reordered on every call",
         fmt::format("{} Such reorders take {}, {} of the execution time.", example,
                     tally_text(repeated), percent(repeated.milliseconds, total)),
         "For inference, make the weights constant, so that the framework can keep their reordered "
         "copy: freeze the graph, or run it with headrace, which packs them once. Training, and a "
         "model's first call, cannot avoid these reorders."});
  }
  const Tally all = reorders_in(log);
  if (share(all.milliseconds - repeated.milliseconds, total) < kNotable) return;
  const bool mostly_weights = of_weights.milliseconds * 2 > all.milliseconds;
  findings.push_back(
      {"reorders",
       fmt::format("Reorders take {} of the execution time", percent(all.milliseconds, total)),
       fmt::format(
           "They only copy data into another layout, and take {}. Of that, {} is for weights.",
           tally_text(all), percent(of_weights.milliseconds, all.milliseconds)),
       mostly_weights
           ? "Log several calls of the model. If these reorders do not recur, they are a cost of "
             "loading; if they do, the weights are not being kept in the layout that is used."
           : "Activations are changing layout between ops. Use channels-last (NHWC) throughout, "
             "and "
             "look for ops outside oneDNN between the convolutions."});
}

void find_reference(const LogSummary& log, std::vector<Finding>& findings) {
  Tally slow;
  std::string example;
  for (const LogGroup& group : group_log(log, LogLevel::Shape)) {
    const std::string& name = group.implementation;
    if (!name.starts_with("ref") && !contains(name, ":ref")) continue;
    slow += group.executions;
    if (example.empty())
      example = fmt::format("{} ({}) on {}", group.primitive, name, group.problem);
  }
  if (slow.calls == 0) return;
  findings.push_back(
      {"reference-implementation", "A reference implementation is in use",
       fmt::format("Unoptimised code takes {}, {} of the execution time. The slowest is {}.",
                   tally_text(slow), percent(slow.milliseconds, log.executions.milliseconds),
                   example),
       "No fast kernel takes this data type, layout or shape on this CPU. ONEDNN_VERBOSE=dispatch "
       "says why each was passed over; float32 and channels-last are the best supported."});
}

void find_cache_misses(const LogSummary& log, std::vector<Finding>& findings) {
  const Tally& misses = log.cache_misses;
  const double total = log.executions.milliseconds + misses.milliseconds;
  if (share(misses.milliseconds, total) < kNotable) return;
  int64_t repeats = 0;
  for (const LogEntry& entry : log.entries) {
    repeats += std::max<int64_t>(entry.cache_misses.calls - 1, 0);
  }
  findings.push_back(
      {"cache-misses",
       fmt::format("Creating primitives takes {} of the time", percent(misses.milliseconds, total)),
       fmt::format("Cache misses take {}, of which {} made a primitive that had been made before.",
                   tally_text(misses), repeats),
       repeats * 2 >= misses.calls
           ? "The cache is off or too small: raise ONEDNN_PRIMITIVE_CACHE_CAPACITY."
           : "Each new shape costs this once. Warm the model up before timing it, and if shapes "
             "keep changing, pad the inputs to a few sizes."});
}

void find_single_thread(const LogSummary& log, std::vector<Finding>& findings) {
  // With a framework's thread pool, the header's count does not tell how many threads are used.
  if (log.runtime != "sequential" && (log.runtime != "OpenMP" || log.threads != 1)) return;
  findings.push_back(
      {"single-thread", "oneDNN runs on one thread",
       fmt::format("The header gives the runtime as {}, with one thread.", log.runtime),
       "If that is not meant, check OMP_NUM_THREADS and the process's CPU affinity, "
       "or use a build with a threading runtime."});
}

/// One side's executions of a primitive or a problem, and how it ran them.
struct Side {
  Tally executions;
  std::set<std::string> implementations, weight_layouts;
};

std::string change_text(std::string_view what, const std::set<std::string>& a,
                        const std::set<std::string>& b) {
  if (a == b || a.empty() || b.empty()) return "";
  const auto list = [](const std::set<std::string>& names) {
    return shortened(joined_text(std::vector(names.begin(), names.end()), "+"), 60);
  };
  return fmt::format("{}{} -> {}", what, list(a), list(b));
}

std::vector<LogDifference> differences(const LogSummary& a, const LogSummary& b, bool by_shape) {
  std::map<std::pair<std::string, std::string>, std::pair<Side, Side>> sides;
  const auto gather = [&](const LogSummary& log, Side std::pair<Side, Side>::* which) {
    for (const LogEntry& entry : log.entries) {
      if (entry.executions.calls == 0) continue;
      Side& side = sides[{entry.primitive, by_shape ? entry.problem : ""}].*which;
      side.executions += entry.executions;
      side.implementations.insert(entry.implementation);
      const std::string_view layout = layout_of(entry.descriptors, "wei", "fwei:");
      if (!layout.empty()) side.weight_layouts.emplace(layout);
    }
    if (!by_shape && log.cache_misses.calls > 0) {
      (sides[{"(cache misses)", ""}].*which).executions = log.cache_misses;
    }
  };
  gather(a, &std::pair<Side, Side>::first);
  gather(b, &std::pair<Side, Side>::second);

  std::vector<LogDifference> rows;
  for (const auto& [key, both] : sides) {
    const auto& [in_a, in_b] = both;
    std::string change = change_text("", in_a.implementations, in_b.implementations);
    if (change.empty()) change = change_text("weights ", in_a.weight_layouts, in_b.weight_layouts);
    LogDifference row{key.first, key.second, in_a.executions, in_b.executions, change};
    if (row.milliseconds() != 0 || row.a.calls != row.b.calls || !change.empty()) {
      rows.push_back(std::move(row));
    }
  }
  std::sort(rows.begin(), rows.end(), [](const auto& x, const auto& y) {
    return std::abs(x.milliseconds()) > std::abs(y.milliseconds());
  });
  return rows;
}

}  // namespace

std::vector<LogGroup> group_log(const LogSummary& log, LogLevel level) {
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Tally> tallies;
  for (const LogEntry& entry : log.entries) {
    if (entry.executions.calls == 0) continue;
    const auto from = [&](LogLevel first, std::string_view name) {
      return level >= first ? name : std::string_view();
    };
    tallies[{entry.primitive, from(LogLevel::Implementation, entry.implementation),
             from(LogLevel::Shape, entry.problem)}] += entry.executions;
  }
  std::vector<LogGroup> groups;
  groups.reserve(tallies.size());
  for (const auto& [names, tally] : tallies) {
    const auto& [primitive, implementation, problem] = names;
    groups.push_back(
        {std::string(primitive), std::string(implementation), std::string(problem), tally});
  }
  std::sort(groups.begin(), groups.end(), [](const LogGroup& x, const LogGroup& y) {
    return x.executions.milliseconds > y.executions.milliseconds;
  });
  return groups;
}

Tally reorders_in(const LogSummary& log) {
  Tally tally;
  for (const LogEntry& entry : log.entries) {
    if (entry.primitive == "reorder") tally += entry.executions;
  }
  return tally;
}

std::vector<Finding> log_findings(const LogSummary& log) {
  std::vector<Finding> findings;
  find_reorders(log, findings);
  find_reference(log, findings);
  find_cache_misses(log, findings);
  find_single_thread(log, findings);
  return findings;
}

LogComparison compare_logs(const LogSummary& a, const LogSummary& b) {
  LogComparison comparison{differences(a, b, false), differences(a, b, true), {}};
  if (!comparison.primitives.empty()) {
    const LogDifference& largest = comparison.primitives.front();
    const auto spends = [](const Tally& tally) {
      return tally.calls == 0 ? "has none" : "spends " + tally_text(tally);
    };
    comparison.findings.push_back(
        {"largest-difference", "The largest difference is in " + largest.primitive,
         fmt::format("A {}; B {}.", spends(largest.a), spends(largest.b)), ""});
  }
  const auto compare = [&](const char* id, const char* what, const std::string& x,
                           const std::string& y) {
    if (x == y || x.empty() || y.empty()) return;
    comparison.findings.push_back(
        {id, fmt::format("The {} differs", what), fmt::format("A has {}; B has {}.", x, y), ""});
  };
  const auto threads = [](const LogSummary& log) {
    return log.threads > 0 ? counted(log.threads, "thread") : "";
  };
  compare("version", "version", a.version, b.version);
  compare("isa", "instruction set", a.isa, b.isa);
  compare("runtime", "threading runtime", a.runtime, b.runtime);
  compare("threads", "number of threads", threads(a), threads(b));
  return comparison;
}

}  // namespace headrace::observe
