#include "lower/graph/source_graph.h"

#include <charconv>

#include "base/error.h"

namespace headrace::lower {
namespace {

constexpr int kMaxOutputs = 1 << 20;

// Removes ":N" from the end of `name` and gives N, or 0 if there is none.
int take_index(std::string_view& name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return 0;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, index);
  if (error != std::errc() || stop != end) return 0;
  require(index >= 0 && index < kMaxOutputs, "\"{}\" names an output that no op has", name);
  name = name.substr(0, colon);
  return index;
}

}  // namespace

bool is_op_or_ref(const formats::NodeDef& def, std::string_view op) {
  const std::string_view name = def.op;
  return name == op || (name.starts_with("Ref") && name.substr(3) == op);
}

SourceGraph::SourceGraph(std::span<const formats::NodeDef> nodes,
                         const formats::FunctionDef* function)
    : nodes_(nodes), function_(function), inputs_(nodes.size()) {
  by_name_.reserve(nodes.size());
  for (int node = 0; node < size(); ++node) {
    const formats::NodeDef& def = nodes[node];
    require(by_name_.emplace(def.name, node).second, "two nodes are named \"{}\"", def.name);
    has_switches_ = has_switches_ || is_op_or_ref(def, "Switch") || def.op == "_SwitchN";
  }
  if (function == nullptr) return;
  for (size_t i = 0; i < function->inputs.size(); ++i) {
    arguments_.emplace(function->inputs[i].name, static_cast<int>(i));
  }
}

Edge SourceGraph::edge(std::string_view name) const {
  Edge edge;
  std::string_view producer = name;
  if (producer.starts_with('^')) {
    edge.kind = Edge::Kind::Control;
    producer.remove_prefix(1);
    const auto argument = arguments_.find(producer);
    if (argument != arguments_.end() && !by_name_.contains(producer)) {
      return {.kind = Edge::Kind::Argument, .node = argument->second, .index = -1};
    }
  } else {
    edge.index = take_index(producer);
    const size_t colon = function_ == nullptr ? std::string_view::npos : producer.find(':');
    if (colon != std::string_view::npos) {
      edge.port = producer.substr(colon + 1);
      producer = producer.substr(0, colon);
    } else if (const auto argument = arguments_.find(producer); argument != arguments_.end()) {
      return {.kind = Edge::Kind::Argument, .node = argument->second};
    }
  }
  const auto found = by_name_.find(producer);
  if (found == by_name_.end()) {
    fail(ErrorCode::NotFound, "{} has no node named \"{}\"",
         function_ == nullptr ? "the graph" : "function \"" + function_->name + "\"", producer);
  }
  edge.node = found->second;
  return edge;
}

const std::vector<Edge>& SourceGraph::inputs(int node) {
  std::optional<std::vector<Edge>>& cached = inputs_[node];
  if (cached) return *cached;
  std::vector<Edge> edges;
  try {
    for (const std::string& name : nodes_[node].inputs) {
      const Edge input = edge(name);
      // An argument is there before anything runs, so waiting for it means nothing.
      if (input.kind != Edge::Kind::Argument || input.index == 0) edges.push_back(input);
    }
  } catch (const Error& error) {
    fail("an input of node \"{}\" is missing: {}", nodes_[node].name, error.what());
  }
  return cached.emplace(std::move(edges));
}

// The node that makes an input, or -1.
int SourceGraph::data_input(int node, size_t position) {
  const std::vector<Edge>& edges = inputs(node);
  const bool found = position < edges.size() && edges[position].kind == Edge::Kind::Data;
  return found ? edges[position].node : -1;
}

void SourceGraph::find_frames() {
  frames_found_ = true;
  const auto is = [&](int node, std::string_view op) {
    return node >= 0 && is_op_or_ref(nodes_[node], op);
  };
  std::unordered_map<std::string_view, int> by_frame_name;
  std::unordered_map<int, Exit> places;  // Of Enter and Merge nodes.
  for (int node = 0; node < size(); ++node) {
    if (!is(node, "Enter")) continue;
    const auto name = nodes_[node].attrs.find("frame_name");
    require(name != nodes_[node].attrs.end() && !name->second.strings.empty(),
            "node \"{}\" (Enter) names no frame", nodes_[node].name);
    const auto [entry, is_new] = by_frame_name.emplace(name->second.strings[0], frames_.size());
    if (is_new) frames_.push_back({.name = entry->first});
    std::vector<Frame::Variable>& variables = frames_[entry->second].variables;
    places[node] = {entry->second, static_cast<int>(variables.size())};
    variables.push_back({.enter = node});
  }
  for (int node = 0; node < size(); ++node) {
    if (!is(node, "Merge")) continue;
    int enter = data_input(node, 0);
    int next = data_input(node, 1);
    if (is(next, "Enter")) std::swap(enter, next);
    if (!is(enter, "Enter") || !is(next, "NextIteration")) continue;
    Exit place = places.at(enter);
    std::vector<Frame::Variable>& variables = frames_[place.frame].variables;
    if (variables[place.variable].merge >= 0) {
      place.variable = static_cast<int>(variables.size());
      variables.emplace_back();
    }
    variables[place.variable] = {.enter = enter, .merge = node, .next = next};
    places[node] = place;
  }
  for (int node = 0; node < size(); ++node) {
    if (!is(node, "Switch")) continue;
    const auto place = places.find(data_input(node, 0));
    const int condition = data_input(node, 1);
    if (place == places.end() || !is(condition, "LoopCond")) continue;
    Frame& frame = frames_[place->second.frame];
    require(frame.condition < 0 || frame.condition == condition, "loop \"{}\" has two conditions",
            frame.name);
    frame.condition = condition;
    frame.variables[place->second.variable].switches.push_back(node);
    by_switch_[node] = place->second;
  }
}

SourceGraph::Exit SourceGraph::exit(int node) {
  if (!frames_found_) find_frames();
  int source = data_input(node, 0);
  for (int steps = 0; source >= 0 && steps < 16 && is_op_or_ref(nodes_[source], "Identity");
       ++steps) {
    source = data_input(source, 0);
  }
  const auto found = by_switch_.find(source);
  require(found != by_switch_.end(), "node \"{}\" (Exit) does not end a well-formed loop",
          nodes_[node].name);
  return found->second;
}

}  // namespace headrace::lower
