#include "observe/profile/summary.h"

#include <algorithm>

#include "base/shape.h"
#include "observe/text.h"

namespace headrace::observe {

std::string plain_node_name(std::string_view node) {
  std::vector<std::string> parts;
  for (std::string_view part : split(node, '/')) {
    if (!contains(part, "PartitionedCall") && part != "Tensordot") parts.emplace_back(part);
  }
  return parts.empty() ? std::string(node) : joined_text(parts, "/");
}

std::string layer_of(const runtime::StepInfo& info) {
  if (info.sources.empty()) return "(no node)";
  const std::string node = plain_node_name(info.sources.front().node);
  return node.substr(0, node.rfind('/'));
}

std::string op_of(const runtime::StepInfo& info) {
  return info.sources.empty() ? info.kind : info.sources.front().op;
}

std::string fused_ops_of(const runtime::StepInfo& info) {
  std::vector<std::string> ops{op_of(info)};
  for (const auto& source : info.sources) {
    if (std::find(ops.begin(), ops.end(), source.op) == ops.end()) ops.push_back(source.op);
  }
  return joined_text(ops, "+");
}

std::string shapes_of(const runtime::StepInfo& info) {
  std::vector<std::string> shapes;
  shapes.reserve(info.shapes.size());
  for (const Shape& shape : info.shapes) shapes.push_back(shape_text(shape));
  return joined_text(shapes, " x ");
}

std::string_view name_of(Phase phase) {
  switch (phase) {
    case Phase::Call: return "call";
    case Phase::Load: return "loading";
    case Phase::Lower: return "lowering";
    case Phase::Compile: return "compiling";
    case Phase::Fallback: return "fallback to TensorFlow";
    default: return "waiting for input";
  }
}

Rates rates_of(const KernelProfile& kernel, const Limits& limits) {
  if (is_container(*kernel.info)) return {};
  const double per_nanosecond =
      share(1e-9 * static_cast<double>(kernel.runs.count), kernel.runs.seconds);
  Rates rates{kernel.info->flops * per_nanosecond, kernel.info->bytes * per_nanosecond};
  const bool wide = kernel.info->dtype == DType::F64 || kernel.info->dtype == DType::C128;
  const double of_arithmetic = share(rates.gflops, limits.gflops / (wide ? 2 : 1));
  const double of_memory = share(rates.gbytes, limits.gbytes);
  rates.of_limit = std::max(of_arithmetic, of_memory);
  rates.memory_bound = of_memory > of_arithmetic;
  // The caller is busy throughout, though on a tiny kernel mostly with keeping time.
  if (kernel.busy_seconds > 0)
    rates.threads = std::max(share(kernel.busy_seconds, kernel.runs.seconds), 1.0);
  return rates;
}

std::vector<KernelGroup> group_kernels(const ProfileData& data,
                                       std::string (*key)(const runtime::StepInfo&)) {
  std::map<std::string, KernelGroup> sums;
  for (const KernelProfile& kernel : data.kernels) {
    KernelGroup& sum = sums[key(*kernel.info)];
    sum.runs += kernel.runs;
    if (is_container(*kernel.info)) continue;
    sum.flops += kernel.info->flops * static_cast<double>(kernel.runs.count);
    sum.bytes += kernel.info->bytes * static_cast<double>(kernel.runs.count);
  }
  std::vector<KernelGroup> groups;
  for (auto& [name, sum] : sums) {
    sum.name = name;
    groups.push_back(std::move(sum));
  }
  std::sort(groups.begin(), groups.end(),
            [](const auto& a, const auto& b) { return a.runs.seconds > b.runs.seconds; });
  return groups;
}

double kernel_seconds(const ProfileData& data) {
  double seconds = 0;
  for (const KernelProfile& kernel : data.kernels) seconds += kernel.runs.seconds;
  return seconds;
}

std::vector<TimePart> time_parts(const ProfileData& data) {
  const auto part = [&](const char* key, Phase phase) {
    return TimePart{key, std::string(name_of(phase)), data.phase(phase).seconds};
  };
  std::vector<TimePart> parts = {{"kernels", "kernels", kernel_seconds(data)},
                                 {"overhead", "rest of the calls", data.phase(Phase::Call).seconds},
                                 part("load", Phase::Load),
                                 part("lower", Phase::Lower),
                                 part("compile", Phase::Compile),
                                 part("fallback", Phase::Fallback),
                                 part("input", Phase::Input)};
  double outside = data.wall_seconds;
  for (const TimePart& inside : parts) outside -= inside.seconds;
  parts.push_back({"outside", "outside headrace", std::max(outside, 0.0)});
  return parts;
}

std::vector<TimePart> outside_parts(const ProfileData& data) {
  if (data.outside.empty()) return {};
  const double whole = time_parts(data).back().seconds;
  double known = 0;
  for (const TimePart& part : data.outside) known += part.seconds;
  std::vector<TimePart> parts = data.outside;
  for (TimePart& part : parts) part.seconds *= known > whole ? whole / known : 1;
  parts.push_back({"other", "other code", std::max(whole - known, 0.0)});
  return parts;
}

}  // namespace headrace::observe
