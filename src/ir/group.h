#pragma once

#include <vector>

#include "ir/graph.h"

namespace headrace::ir {

/// Nodes that run as one step. Every node that it needs and that is not among `inputs` is computed
/// where it is used, and never stored.
struct Group {
  enum class Kind : uint8_t {
    Loop,     ///< Outputs of one size, computed element by element.
    Dot,      ///< The same, as the epilogue of the Dot `anchor`.
    Stack,    ///< A Concat of parts of one shape, which are computed together.
    Update,   ///< A DynamicUpdate, in a buffer that already holds its first input.
    Scatter,  ///< A Scatter, likewise.
    Library,  ///< One node for which no code is generated. Its outputs are itself or its Results.
  };
  struct Input {
    Id node;
    /// Whether each element is read only to compute the outputs' element at the same position.
    bool in_step;
  };

  Kind kind = Kind::Loop;
  Id anchor = -1;
  std::vector<Id> outputs;
  /// Stored nodes. The first input of an Update or Scatter is here only if it is read as well.
  std::vector<Input> inputs;
  std::vector<Id> members;
  /// Work that is shared by this many consecutive outputs is done once for them all.
  Extent row_length = 1;
  /// The `input_presence` of its anchor. The kernel runs only if that is not zero.
  Extent presence = 1;
};

/// An extent that is zero when a node has elements but an input has none, as in a sum of nothing.
/// It is 1 if that cannot happen. Generated code assumes that no tensor is empty, so such a result
/// is filled in without it.
Extent input_presence(const Graph& graph, const Node& node);

/// The last definition of a size that the group needs, or -1.
int definition_of(const Graph& graph, const Group& group);

/// The node whose buffer holds `id`: a Reshape has none of its own.
Id storage_of(const Graph& graph, Id id);
/// The node beneath any Views and Reshapes.
Id source_of(const Graph& graph, Id id);
/// Whether that node is a constant whose elements follow from a variable.
bool is_versioned(const Graph& graph, Id id);
/// Whether generated code can hold the dtype.
constexpr bool is_generated(DType dtype) { return is_plain(dtype) && !is_complex(dtype); }

/// A View as strides over the flat elements of its source, with adjacent axes merged where possible
/// and those of extent 1 left out.
struct Strided {
  Extent offset;
  Extents extents;
  Extents strides;
};
Strided strided_of(const Graph& graph, const Node& view);

}  // namespace headrace::ir
