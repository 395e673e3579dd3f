#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "observe/json.h"
#include "observe/page.h"
#include "observe/profile/report.h"
#include "observe/profile/summary.h"

namespace headrace::observe {
namespace {

using Kind = TimelineEvent::Kind;

constexpr std::string_view kScript =
#include "observe/page/profile.js.inc"
    ;

Json timing_json(const Timing& timing) {
  return {{"count", timing.count}, {"seconds", timing.seconds}};
}

Json kernel_json(const KernelProfile& kernel, const Limits& limits) {
  const runtime::StepInfo& info = *kernel.info;
  const Rates rates = rates_of(kernel, limits);
  Json nodes = Json::array();
  for (const auto& source : info.sources)
    nodes.push_back({{"name", source.node}, {"op", source.op}});
  return {{"name", info.name},
          {"kind", info.kind},
          {"ops", fused_ops_of(info)},
          {"layer", layer_of(info)},
          {"nodes", nodes},
          {"dtype", name_of(info.dtype)},
          {"shapes", info.shapes},
          {"runs", kernel.runs.count},
          {"seconds", kernel.runs.seconds},
          {"flops", info.flops},
          {"bytes", info.bytes},
          {"gflops_per_second", rates.gflops},
          {"gbytes_per_second", rates.gbytes},
          {"share_of_limit", rates.of_limit},
          {"limit", rates.memory_bound ? "memory" : "arithmetic"},
          {"threads", rates.threads > 0 ? Json(rates.threads) : Json()}};
}

Json groups_json(const std::vector<KernelGroup>& groups) {
  Json list = Json::array();
  for (const KernelGroup& group : groups) {
    list.push_back({{"name", group.name},
                    {"runs", group.runs.count},
                    {"seconds", group.runs.seconds},
                    {"gflops_per_second", share(1e-9 * group.flops, group.runs.seconds)},
                    {"gbytes_per_second", share(1e-9 * group.bytes, group.runs.seconds)}});
  }
  return list;
}

Json data_json(const ProfileData& data, const Limits& limits) {
  Json time = Json::object();
  for (const TimePart& part : time_parts(data)) time[part.key] = part.seconds;
  Json outside = Json::object();
  for (const TimePart& part : outside_parts(data)) outside[part.key] = part.seconds;
  Json findings = Json::array();
  for (const Finding& finding : data.findings) {
    findings.push_back({{"id", finding.id},
                        {"title", finding.title},
                        {"evidence", finding.evidence},
                        {"advice", finding.advice}});
  }
  Json kernels = Json::array();
  Json loops = Json::array();
  for (const KernelProfile& kernel : data.kernels) {
    const runtime::StepInfo& info = *kernel.info;
    kernels.push_back(kernel_json(kernel, limits));
    if (info.kind != "loop") continue;
    loops.push_back({{"node", info.sources.empty() ? info.name : info.sources[0].node},
                     {"fused", info.fused},
                     {"reason", info.note},
                     {"runs", kernel.runs.count},
                     {"seconds", kernel.whole_seconds}});
  }
  Json fallbacks = Json::array();
  for (const auto& [op, timing] : data.fallbacks) {
    fallbacks.push_back({{"op", op}, {"runs", timing.count}, {"seconds", timing.seconds}});
  }
  return {{"title", data.title},
          {"wall_seconds", data.wall_seconds},
          {"calls", timing_json({data.phase(Phase::Call).count, data.call_seconds})},
          {"machine",
           {{"threads", limits.threads},
            {"gflops_per_second", limits.gflops},
            {"gbytes_per_second", limits.gbytes}}},
          {"seconds", time},
          {"outside_seconds", outside},
          {"findings", findings},
          {"compile",
           {{"cache_misses", timing_json(data.cache_misses)},
            {"cache_hits", timing_json(data.cache_hits)},
            {"packings", timing_json(data.packings)}}},
          {"ops", groups_json(group_kernels(data, op_of))},
          {"layers", groups_json(group_kernels(data, layer_of))},
          {"kernels", kernels},
          {"loops", loops},
          {"fallbacks", fallbacks}};
}

/// Five numbers for each event: its kind, thread, subject, and start and length in microseconds.
Json timeline_json(const ProfileData& data) {
  const auto microseconds = [](double seconds) { return std::round(seconds * 1e7) / 10; };
  Json events = Json::array();
  for (const TimelineEvent& event : data.timeline) {
    for (int number : {static_cast<int>(event.kind), event.thread, event.subject})
      events.push_back(number);
    events.push_back(microseconds(event.begin));
    events.push_back(microseconds(event.end - event.begin));
  }
  Json phases = Json::array();
  for (size_t i = 0; i < kPhases; ++i) phases.push_back(name_of(static_cast<Phase>(i)));
  return {{"threads", data.threads},
          {"cut", data.timeline_cut},
          {"phases", phases},
          {"events", events}};
}

}  // namespace

std::string profile_json(const ProfileData& data, const Limits& limits) {
  return json_text(data_json(data, limits)) + '\n';
}

std::string profile_html(const ProfileData& data, const Limits& limits) {
  Json page = data_json(data, limits);
  Json& parts = page["parts"] = Json::array();
  for (const TimePart& part : time_parts(data))
    parts.push_back({{"name", part.name}, {"value", part.seconds}});
  Json& outside = page["outside_parts"] = Json::array();
  for (const TimePart& part : outside_parts(data))
    outside.push_back({{"name", part.name}, {"value", part.seconds}});
  page["timeline"] = timeline_json(data);
  return html_page("headrace profile", kScript, json_text(page, -1));
}

std::string profile_trace(const ProfileData& data) {
  // What the events of one kernel share, as members of an object.
  const auto members = [](const Json& object) {
    const std::string text = json_text(object, -1);
    return text.substr(1, text.size() - 2);
  };
  std::vector<std::string> steps;
  std::vector<std::string> spans;
  for (const KernelProfile& kernel : data.kernels) {
    const runtime::StepInfo& info = *kernel.info;
    const std::string name = shortened(fused_ops_of(info), 60);
    steps.push_back(members({{"name", name},
                             {"cat", info.kind},
                             {"args", {{"layer", layer_of(info)}, {"shapes", shapes_of(info)}}}}));
    spans.push_back(members({{"name", name}, {"cat", "work"}}));
  }

  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)"
                     "\n"
                     R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"headrace"}})";
  for (int thread = 0; thread < data.threads; ++thread) {
    text += fmt::format(
        ",\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{},\"name\":\"thread_name\","
        "\"args\":{{\"name\":\"thread {}\"}}}}",
        thread + 1, thread);
  }
  for (const TimelineEvent& event : data.timeline) {
    const std::string subject = event.kind == Kind::Phase
                                    ? fmt::format(R"("name":"{}","cat":"phase")",
                                                  name_of(static_cast<Phase>(event.subject)))
                                    : (event.kind == Kind::Step ? steps : spans)[event.subject];
    text +=
        fmt::format(",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{},\"ts\":{:.3f},\"dur\":{:.3f},{}}}",
                    event.thread + 1, event.begin * 1e6, (event.end - event.begin) * 1e6, subject);
  }
  return text + "\n]}\n";
}

}  // namespace headrace::observe
