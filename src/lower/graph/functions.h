#pragma once

// A graph's library of functions, and the ops that stand in for those that headrace lacks.

#include <map>
#include <string>

#include "lower/graph/program.h"

namespace headrace::lower {

class Library {
 public:
  explicit Library(const formats::GraphDef& graph);

  /// The function to run for `name`: its alternative for CPUs, if it has one. Throws NotFound.
  const formats::FunctionDef& resolve(std::string_view name) const;

 private:
  const formats::GraphDef* graph_;
  std::multimap<std::string, const formats::FunctionDef*, std::less<>> for_cpu_;
};

/// The functions that `nodes` name, and those that they name in turn.
std::map<std::string, formats::FunctionDef, std::less<>> functions_used_by(
    std::span<const formats::NodeDef> nodes, const formats::GraphDef& graph);

/// An op that passes the node to `fallback`, between two stages.
OpDef fallback_op(const formats::NodeDef& def, const formats::GraphDef& graph,
                  const Fallback& fallback);
inline constexpr std::string_view kFallbackFamily = "fallback";

/// The first string of an attribute, or an empty one.
std::string_view string_attr(const formats::Attrs& attrs, std::string_view name);
/// The position of "CPU" among a DeviceIndex node's devices, or else their number.
int cpu_device_index(const formats::NodeDef& def);
/// How many tensors a named output of a node holds.
int64_t output_count(const formats::NodeDef& def, const OutputDef& output);

}  // namespace headrace::lower
