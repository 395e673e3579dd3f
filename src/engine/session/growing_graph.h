#pragma once

// A session's graph. Each program gets a copy of only the part that it needs, so a script that adds
// a few nodes before every run does not pay for the whole graph each time.

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/models/graph_def.h"

namespace headrace::engine {

class GrowingGraph {
 public:
  /// Gives the graph as it is kept. Throws, and adds nothing, if a node's name is taken.
  std::shared_ptr<const formats::GraphDef> add(formats::GraphDef more);

  /// The node that a name such as "x", "x:1" or "^x" refers to, or null.
  const formats::NodeDef* find(std::string_view name) const;
  /// The named nodes and all that they depend on, in the order in which they were added. Names that
  /// the graph lacks are passed over.
  formats::GraphDef part_for(std::span<const std::string> names) const;

 private:
  /// A position in `nodes_`, or -1.
  int position_of(std::string_view name) const;
  void add_functions(formats::GraphDef& part) const;

  std::vector<std::shared_ptr<const formats::GraphDef>> additions_;
  std::vector<const formats::NodeDef*> nodes_;
  std::unordered_map<std::string_view, int> positions_;
  std::unordered_map<std::string_view, const formats::FunctionDef*> functions_;
  /// Functions that can stand in for others, though no node names them.
  std::vector<std::string_view> alternatives_;
  int producer_ = 0;
};

}  // namespace headrace::engine
