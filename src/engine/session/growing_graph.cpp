#include "engine/session/growing_graph.h"

#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "lower/graph/functions.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;

// A table without a shared name belongs to its node, which every program must find again in its own
// copy of the graph. No shared name that TensorFlow accepts starts with an underscore.
void name_table(NodeDef& def) {
  const auto sharing = def.attrs.find("use_node_name_sharing");
  const bool is_named = !lower::string_attr(def.attrs, "shared_name").empty() ||
                        (sharing != def.attrs.end() && sharing->second.bools == std::vector{true});
  if (!is_named && def.op.find("HashTable") != std::string::npos &&
      lower::op_table().find(def.op) != nullptr) {
    def.attrs["shared_name"] = {.strings = {"_" + def.name}};
  }
}

}  // namespace

std::shared_ptr<const formats::GraphDef> GrowingGraph::add(formats::GraphDef more) {
  std::unordered_set<std::string_view> names;
  for (NodeDef& def : more.nodes) {
    if (positions_.contains(def.name) || !names.insert(def.name).second)
      fail("the graph has a node named {} already", in_quotes(def.name));
    name_table(def);
  }
  if (nodes_.empty()) producer_ = more.producer;
  const auto& kept = additions_.emplace_back(std::make_shared<formats::GraphDef>(std::move(more)));
  for (const NodeDef& def : kept->nodes) {
    positions_.emplace(def.name, nodes_.size());
    nodes_.push_back(&def);
  }
  for (const auto& [name, function] : kept->functions) {
    if (functions_.emplace(name, &function).second && function.attrs.contains("api_implements"))
      alternatives_.push_back(name);
  }
  return kept;
}

int GrowingGraph::position_of(std::string_view name) const {
  if (name.starts_with('^')) name.remove_prefix(1);
  auto found = positions_.find(name.substr(0, name.rfind(':')));
  if (found == positions_.end()) found = positions_.find(name);
  return found == positions_.end() ? -1 : found->second;
}

const NodeDef* GrowingGraph::find(std::string_view name) const {
  const int position = position_of(name);
  return position < 0 ? nullptr : nodes_[position];
}

formats::GraphDef GrowingGraph::part_for(std::span<const std::string> names) const {
  std::set<int> needed;
  for (std::vector<std::string_view> pending(names.begin(), names.end()); !pending.empty();) {
    const int position = position_of(pending.back());
    pending.pop_back();
    if (position < 0 || !needed.insert(position).second) continue;
    pending.insert(pending.end(), nodes_[position]->inputs.begin(), nodes_[position]->inputs.end());
  }
  formats::GraphDef part{.producer = producer_};
  part.nodes.reserve(needed.size());
  for (const int position : needed) part.nodes.push_back(*nodes_[position]);
  add_functions(part);
  return part;
}

void GrowingGraph::add_functions(formats::GraphDef& part) const {
  std::vector<std::span<const NodeDef>> pending = {part.nodes};
  const auto use = [&](std::string_view name) {
    const auto found = functions_.find(name);
    if (found != functions_.end() &&
        part.functions.try_emplace(std::string(name), *found->second).second) {
      pending.emplace_back(found->second->nodes);
    }
  };
  for (const std::string_view name : alternatives_) use(name);
  while (!pending.empty()) {
    const std::span<const NodeDef> body = pending.back();
    pending.pop_back();
    for (const NodeDef& def : body) {
      use(def.op);
      for (const auto& [name, attr] : def.attrs) {
        for (const formats::FunctionRef& function : attr.functions) use(function.name);
      }
    }
  }
}

}  // namespace headrace::engine
