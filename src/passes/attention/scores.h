#pragma once

// Finds matrices of scores: large tensors that products make, whose rows are then normalised or
// otherwise worked on, and that only products and sums read. Attention's are the usual ones:
//
//   s = q @ k;  p = softmax(s + mask);  y = p @ v           s and p are members, and y is an exit
//   ds = p * (dp - sum(p * dp));  dk = transpose(ds) @ q    dk is an exit that sums over the rows
//
// No op is matched by name. A node is a member if passes/region.h shows that a row of it needs only
// that row of the other members, so any mask, bias, cap or dropout may lie between the products.

#include "passes/cost_model.h"
#include "passes/region.h"

namespace headrace::passes {

struct Scores {
  /// A smaller node that is computed from the members, and read by other nodes.
  struct Exit {
    ir::Id id;
    /// Its `axes`. One that sums over the rows lacks the last.
    std::vector<Axis> axes;
    /// How many other exits lie on the way to it: 0 in a forward pass, and 1 in its gradient.
    int round = 0;
  };

  /// The axes along which the members' parts are independent: those of the batch, outermost first,
  /// and then the rows.
  std::vector<Axis> axes;
  Extent
      count;  ///< Of the elements in a large member. The others hold a number or so for each row.
  int64_t element_bytes;
  std::vector<ir::Id> members;  ///< In order.
  std::vector<Exit> exits;

  bool has_member(ir::Id id) const;
  bool sums_rows(const Exit& exit) const { return exit.axes.size() < axes.size(); }
  /// The exits of one round, and the members that they need, in order.
  std::vector<ir::Id> nodes_of_round(const ir::Graph& graph, int round) const;
  int rounds() const;
  /// What computing them in parts would cost and save, with each round computing its own.
  ScoreWork work(const ir::Graph& graph) const;
};

/// No node is a member of two. It records no guard.
std::vector<Scores> find_scores(const ir::Graph& graph);

}  // namespace headrace::passes
