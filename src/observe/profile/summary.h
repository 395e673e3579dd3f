#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "observe/profile/collector.h"
#include "observe/profile/limits.h"

// The figures that every form of a profile's report derives from its data.
namespace headrace::observe {

/// A node's name without the scopes that TensorFlow's function calls and tensordot add.
std::string plain_node_name(std::string_view node);
/// The name scope of the kernel's main node, or the node itself if it has none.
std::string layer_of(const runtime::StepInfo& info);
/// The TensorFlow op of its main node.
std::string op_of(const runtime::StepInfo& info);
/// "MatMul+BiasAdd+Relu"
std::string fused_ops_of(const runtime::StepInfo& info);
std::string shapes_of(const runtime::StepInfo& info);
std::string_view name_of(Phase phase);

struct Rates {
  double gflops = 0, gbytes = 0;
  double of_limit = 0;  ///< The larger share of the two limits.
  bool memory_bound = false;
  double threads = 0;  ///< Busy on average; 0 if unknown.
};

Rates rates_of(const KernelProfile& kernel, const Limits& limits);

struct KernelGroup {
  std::string name;
  Timing runs;
  double flops = 0, bytes = 0;
};

/// The kernels summed by `key`, slowest first.
std::vector<KernelGroup> group_kernels(const ProfileData& data,
                                       std::string (*key)(const runtime::StepInfo&));
double kernel_seconds(const ProfileData& data);

/// Where the wall time went. Calls from several threads at once can add up to more.
std::vector<TimePart> time_parts(const ProfileData& data);
/// The last of those, the time outside headrace, divided. It is empty if nothing is known of it.
std::vector<TimePart> outside_parts(const ProfileData& data);

}  // namespace headrace::observe
