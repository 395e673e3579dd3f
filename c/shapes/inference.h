#pragma once

// What TF_GraphGetTensorShape says: the shapes that follow from a graph before anything is fed.
//
// The engine cannot answer this, since it lowers an op only once the ranks of its inputs are known,
// and a graph often starts from placeholders of unknown rank. Nothing that runs depends on these
// rules. An op that has none gives results of unknown rank.

#include <span>
#include <vector>

#include "formats/models/graph_def.h"

namespace headrace::c {

/// What is known of one tensor.
struct Facts {
  formats::PartialShape shape;
  /// The elements of a small integer tensor, some of which may be kUnknownValue.
  std::optional<Shape> values;
  /// For a handle: the shape of the variable, or of the TensorArray's elements.
  formats::PartialShape held_shape;
};
inline constexpr int64_t kUnknownValue = INT64_MIN;

/// The facts of a node's outputs. Its attributes must be complete. Throws if the shapes of its
/// inputs cannot fit its op.
std::vector<Facts> infer(const formats::NodeDef& def, std::span<const Facts* const> inputs,
                         size_t num_outputs, int producer);

bool can_merge(const formats::PartialShape& a, const formats::PartialShape& b);
/// What both say. Throws if they disagree.
formats::PartialShape merged(const formats::PartialShape& a, const formats::PartialShape& b);

}  // namespace headrace::c
