#pragma once

// What a schedule may know of a group.
//
// Groups of one form, such as a model's layers, share a kernel. That is safe because a schedule
// never sees the graph that the group came from. It sees a copy of the group alone, in which each
// stored input is a bare parameter, and the form's key describes all of that copy. To tell
// schedules a new fact about an input, add it to `InputFacts` and to the key.

#include <unordered_map>

#include "ir/group.h"
#include "ir/key.h"

namespace headrace::tile {

struct InputFacts {
  /// Whether it is a weight, which can be packed ahead of the call.
  bool is_constant = false;
  /// For an integer scalar, a number that is known to divide it.
  int64_t factor = 1;
};

/// A group, cut off from the graph around it.
struct IsolatedGroup {
  ir::GraphPtr graph;
  ir::Group group;
  std::vector<InputFacts> inputs;  ///< One for each of `group.inputs`.
};

class Form {
 public:
  Form(const ir::Graph& graph, const ir::Group& group);

  /// Equal for two groups only if `isolated` gives the same for both.
  const std::string& key() const { return key_.bytes(); }
  IsolatedGroup isolated() const;

 private:
  /// Gives a node the number that it has in the copy, after its inputs.
  ir::Id number(ir::Id id);

  const ir::Graph& graph_;
  const ir::Group& group_;
  std::vector<InputFacts> facts_;
  std::vector<ir::Id> computed_;
  std::unordered_map<ir::Id, ir::Id> numbers_;
  ir::Id parameters_ = 0;
  ir::Key key_;
};

/// A number that divides an integer scalar, as far as the node and its constant operand show.
int64_t known_factor(const ir::Graph& graph, ir::Id id);

}  // namespace headrace::tile
