#pragma once

// A plain interpreter of the IR: the constant folder and the oracle of the tests. It also runs the
// nodes on strings and complex numbers, for which no code is generated.

#include "ir/graph.h"

namespace headrace::reference {

/// The results of one node (not a Param or a Result) on the values of its inputs. A result may
/// share storage with an input.
std::vector<Tensor> evaluate(const ir::Node& node, std::span<const Tensor> inputs,
                             Workers& workers);

/// The results of a graph. Aliases are ignored: no argument is written.
std::vector<Tensor> run(const ir::Graph& graph, std::span<const Tensor> arguments,
                        Workers& workers);

/// The value of a node for which `known` is set.
Tensor value_of(const ir::Graph& graph, ir::Id id);

}  // namespace headrace::reference
