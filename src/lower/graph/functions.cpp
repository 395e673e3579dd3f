#include "lower/graph/functions.h"

#include <algorithm>

#include "lower/graph/lent_tables.h"
#include "lower/resources.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

// The halves of a differentiated function must be swapped together, so neither is.
bool is_whole(const formats::FunctionDef& function) {
  return !function.attrs.contains("forward_function_name") &&
         !function.attrs.contains("backward_function_name");
}

bool same_types(const std::vector<formats::ArgDef>& a, const std::vector<formats::ArgDef>& b) {
  return std::ranges::equal(
      a, b, [](const auto& x, const auto& y) { return x.type.code == y.type.code; });
}

// Only the caller's own resources and variants mean anything to the caller.
void require_foreign(std::span<const Tensor> inputs) {
  for (const Tensor& input : inputs) {
    if (input.dtype() != DType::Resource && input.dtype() != DType::Variant) continue;
    for (const ObjectPtr& object : objects_of(input)) {
      if (dynamic_cast<const OwnObject*>(object.get()) != nullptr) {
        fail(ErrorCode::Unimplemented,
             "headrace lacks this op, and cannot pass its own variables or lists to TensorFlow");
      }
    }
  }
}

// Fixes the extents of `x` that have the declared values, since those are not likely to vary.
void fix_declared(Value x, const formats::PartialShape& declared) {
  if (!declared || std::ssize(*declared) != x.rank()) return;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((*declared)[axis] >= 0) std::ignore = x.extent(axis) == (*declared)[axis];
  }
}

}  // namespace

std::string_view string_attr(const formats::Attrs& attrs, std::string_view name) {
  const auto found = attrs.find(name);
  if (found == attrs.end() || found->second.strings.empty()) return {};
  return found->second.strings[0];
}

int cpu_device_index(const formats::NodeDef& def) {
  const auto found = def.attrs.find("device_names");
  if (found == def.attrs.end()) return 0;
  const std::vector<std::string>& names = found->second.strings;
  return static_cast<int>(std::ranges::find(names, "CPU") - names.begin());
}

int64_t output_count(const formats::NodeDef& def, const OutputDef& output) {
  if (output.count_attr.empty()) return 1;
  const auto found = def.attrs.find(output.count_attr);
  if (found == def.attrs.end()) return 0;
  const formats::AttrValue& attr = found->second;
  if (attr.is_list || attr.ints.empty()) {
    return static_cast<int64_t>(
        std::max({attr.types.size(), attr.shapes.size(), attr.strings.size(), attr.ints.size()}));
  }
  require(attr.ints[0] >= 0 && attr.ints[0] <= kMaxProgramNodes,
          "node \"{}\" cannot have {} outputs", def.name, attr.ints[0]);
  return attr.ints[0];
}

Library::Library(const formats::GraphDef& graph) : graph_(&graph) {
  for (const auto& [name, function] : graph.functions) {
    const std::string_view interface = string_attr(function.attrs, "api_implements");
    if (!interface.empty() && is_whole(function) &&
        string_attr(function.attrs, "api_preferred_device") == "CPU") {
      for_cpu_.emplace(interface, &function);
    }
  }
}

const formats::FunctionDef& Library::resolve(std::string_view name) const {
  const auto found = graph_->functions.find(name);
  if (found == graph_->functions.end()) {
    fail(ErrorCode::NotFound, "the graph calls \"{}\", which is not among its functions", name);
  }
  const formats::FunctionDef& function = found->second;
  if (!is_whole(function) || string_attr(function.attrs, "api_preferred_device") == "CPU") {
    return function;
  }
  const auto [first, last] = for_cpu_.equal_range(string_attr(function.attrs, "api_implements"));
  for (auto it = first; it != last; ++it) {
    const formats::FunctionDef& other = *it->second;
    if (same_types(other.inputs, function.inputs) && same_types(other.outputs, function.outputs)) {
      return other;
    }
  }
  return function;
}

std::map<std::string, formats::FunctionDef, std::less<>> functions_used_by(
    std::span<const formats::NodeDef> nodes, const formats::GraphDef& graph) {
  std::map<std::string, formats::FunctionDef, std::less<>> used;
  std::vector<std::span<const formats::NodeDef>> pending = {nodes};
  const auto use = [&](const std::string& name) {
    const auto found = graph.functions.find(name);
    if (found != graph.functions.end() && used.insert(*found).second) {
      pending.emplace_back(found->second.nodes);
    }
  };
  while (!pending.empty()) {
    const std::span<const formats::NodeDef> body = pending.back();
    pending.pop_back();
    for (const formats::NodeDef& def : body) {
      use(def.op);
      for (const auto& [name, attr] : def.attrs) {
        for (const formats::FunctionRef& function : attr.functions) use(function.name);
      }
    }
  }
  return used;
}

OpDef fallback_op(const formats::NodeDef& def, const formats::GraphDef& graph,
                  const Fallback& fallback) {
  struct Messages {
    std::string node;
    std::string library;
  };
  const formats::GraphDef library{.functions = functions_used_by({&def, 1}, graph),
                                  .producer = graph.producer};
  const auto messages = std::make_shared<const Messages>(Messages{
      formats::serialize(def), library.functions.empty() ? "" : formats::serialize(library)});
  const Fallback::Description description = fallback.describe(messages->node);

  OpDef op{.family = std::string(kFallbackFamily), .is_stateful = description.is_stateful};
  // A list output is spelled out, so that no attribute need be read to count it.
  for (const Fallback::Output& output : description.outputs) {
    op.output_defs.insert(op.output_defs.end(), std::max(output.count, 0), {output.name});
  }
  const HostFn run = [messages, lender = std::make_shared<TableLender>(fallback)](
                         std::span<const Tensor> inputs, Workers& workers) {
    require_foreign(inputs);
    return lender->run(messages->node, messages->library, inputs, workers);
  };
  op.rule = [run](const Op& node) {
    Values results = node.between_stages(node.inputs(), run, /*effect=*/true);
    for (const char* name : {"output_shapes", "_output_shapes"}) {
      const formats::AttrValue* declared = node.find_attr(name);
      if (declared == nullptr || declared->shapes.size() != results.size()) continue;
      for (size_t i = 0; i < results.size(); ++i) fix_declared(results[i], declared->shapes[i]);
    }
    return results;
  };
  return op;
}

}  // namespace headrace::lower
