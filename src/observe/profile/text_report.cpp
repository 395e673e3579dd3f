#include <fmt/core.h>

#include <algorithm>

#include "observe/profile/report.h"
#include "observe/profile/summary.h"
#include "observe/text.h"

namespace headrace::observe {
namespace {

std::string rate_text(double rate) { return rate > 0 ? fmt::format("{:.1f}", rate) : "-"; }

std::string title_of(std::string_view title, size_t rows, size_t top) {
  return rows > top ? fmt::format("{} (slowest {} of {})", title, top, rows) : std::string(title);
}

std::string kernel_table(const ProfileData& data, const Limits& limits, size_t top) {
  Table table({">per run", ">share", ">runs", ">GFLOP/s", ">GB/s", ">of limit", ">threads", "ops",
               "layer"});
  const double total = kernel_seconds(data);
  for (const KernelProfile& kernel :
       std::span(data.kernels).first(std::min(top, data.kernels.size()))) {
    const Rates rates = rates_of(kernel, limits);
    table.add({duration_text(kernel.runs.seconds / static_cast<double>(kernel.runs.count)),
               percent(kernel.runs.seconds, total), std::to_string(kernel.runs.count),
               rate_text(rates.gflops), rate_text(rates.gbytes),
               rates.of_limit > 0 ? fmt::format("{:.0f}%", 100 * rates.of_limit) : "-",
               rate_text(rates.threads), shortened(fused_ops_of(*kernel.info), 28),
               shortened(layer_of(*kernel.info), 56)});
  }
  return table.text(title_of("Kernels", data.kernels.size(), top));
}

std::string group_table(const ProfileData& data, const std::string& what,
                        std::string (*key)(const runtime::StepInfo&), size_t top) {
  Table table({">time", ">share", ">runs", ">GFLOP/s", ">GB/s", what});
  const std::vector<KernelGroup> groups = group_kernels(data, key);
  const double total = kernel_seconds(data);
  for (const KernelGroup& group : std::span(groups).first(std::min(top, groups.size()))) {
    const double seconds = group.runs.seconds;
    table.add({duration_text(seconds), percent(seconds, total), std::to_string(group.runs.count),
               rate_text(share(1e-9 * group.flops, seconds)),
               rate_text(share(1e-9 * group.bytes, seconds)), shortened(group.name, 80)});
  }
  return table.text(title_of("By " + what, groups.size(), top));
}

std::string time_table(const ProfileData& data) {
  Table table({">time", ">share", "spent on", ""});
  for (const TimePart& part : time_parts(data)) {
    if (part.seconds == 0) continue;
    std::string detail;
    if (part.key == "compile") {
      detail =
          fmt::format("{} compiled, {} from the cache, {} packed in {}",
                      counted(data.cache_misses.count, "kernel"), data.cache_hits.count,
                      counted(data.packings.count, "weight"), duration_text(data.packings.seconds));
    }
    table.add(
        {duration_text(part.seconds), percent(part.seconds, data.wall_seconds), part.name, detail});
  }
  for (const TimePart& part : outside_parts(data)) {
    if (part.seconds == 0) continue;
    table.add({duration_text(part.seconds), percent(part.seconds, data.wall_seconds),
               "  " + part.name, ""});
  }
  return table.text("Wall time");
}

std::string loop_table(const ProfileData& data) {
  Table table({">time", ">runs", "loop", "fused"});
  for (const KernelProfile& kernel : data.kernels) {
    const runtime::StepInfo& info = *kernel.info;
    if (info.kind != "loop") continue;
    table.add(
        {duration_text(kernel.whole_seconds), std::to_string(kernel.runs.count),
         shortened(info.sources.empty() ? info.name : plain_node_name(info.sources[0].node), 56),
         (info.fused ? "yes" : "no") + (info.note.empty() ? "" : ": " + info.note)});
  }
  return table.text("Loops");
}

std::string fallback_table(const ProfileData& data) {
  Table table({">time", ">runs", "op"});
  for (const auto& [op, timing] : data.fallbacks) {
    table.add({duration_text(timing.seconds), std::to_string(timing.count), op});
  }
  return table.text("Run by TensorFlow");
}

}  // namespace

std::string profile_text(const ProfileData& data, const Limits& limits, size_t top) {
  const int64_t calls = data.phase(Phase::Call).count;
  std::string text = fmt::format("Profile{}\n  {} in {}\n",
                                 data.title.empty() ? "" : " of " + printable(data.title),
                                 counted(calls, "call"), duration_text(data.wall_seconds));
  const std::string findings = data.findings.empty() ? "" : findings_text(data.findings);
  if (data.kernels.empty()) {
    return text + "  No kernel ran on headrace.\n" + time_table(data) + fallback_table(data) +
           findings;
  }
  text += fmt::format("  This machine reaches {:.0f} GFLOP/s in float32 and {:.1f} GB/s on {}\n",
                      limits.gflops, limits.gbytes, counted(limits.threads, "thread"));
  return text + time_table(data) + group_table(data, "op", op_of, top) +
         group_table(data, "layer", layer_of, top) + kernel_table(data, limits, top) +
         loop_table(data) + fallback_table(data) + findings;
}

}  // namespace headrace::observe
