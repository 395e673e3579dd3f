#pragma once

// The main graph or a function's body, with names turned into numbers.

#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/models/graph_def.h"

namespace headrace::lower {

struct Edge {
  enum class Kind : uint8_t { Data, Control, Argument };
  Kind kind = Kind::Data;
  /// The producer, or the position of a function's argument.
  int node = 0;
  /// In a function: the name of the output, within which `index` counts.
  std::string_view port;
  int index = 0;
};

/// One of TensorFlow 1's loops, which are cycles of Enter, Merge, Switch and NextIteration nodes.
struct Frame {
  struct Variable {
    int enter = -1;
    int merge = -1;  ///< -1, as `next` is, for a value that no iteration changes.
    int next = -1;
    std::vector<int> switches;
  };
  std::string_view name;
  std::vector<Variable> variables;
  int condition = -1;
};

class SourceGraph {
 public:
  /// `function` is null for the main graph. Both arguments must outlive this object.
  SourceGraph(std::span<const formats::NodeDef> nodes, const formats::FunctionDef* function);

  int size() const { return static_cast<int>(nodes_.size()); }
  const formats::NodeDef& operator[](int node) const { return nodes_[node]; }
  bool has_switches() const { return has_switches_; }

  /// Resolves a name as a node's input spells it. Throws NotFound.
  Edge edge(std::string_view name) const;
  const std::vector<Edge>& inputs(int node);

  struct Exit {
    int frame;
    int variable;
  };
  /// The loop variable whose last value an Exit node gives. Throws if it belongs to no loop.
  Exit exit(int node);
  const Frame& frame(int index) const { return frames_[index]; }

 private:
  void find_frames();
  int data_input(int node, size_t position);

  std::span<const formats::NodeDef> nodes_;
  const formats::FunctionDef* function_;
  std::unordered_map<std::string_view, int> by_name_;
  std::unordered_map<std::string_view, int> arguments_;
  std::vector<std::optional<std::vector<Edge>>> inputs_;
  bool has_switches_ = false;
  bool frames_found_ = false;
  std::vector<Frame> frames_;
  std::unordered_map<int, Exit> by_switch_;
};

/// Whether `def` is `op` or its form for references, such as Switch or RefSwitch.
bool is_op_or_ref(const formats::NodeDef& def, std::string_view op);

}  // namespace headrace::lower
