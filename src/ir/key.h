#pragma once

// Keys for caches. Unlike hashes, two keys are equal only if what they describe is.

#include <optional>
#include <string>

#include "ir/graph.h"

namespace headrace::ir {

class Key {
 public:
  Key& add(int64_t number);
  Key& add(std::span<const int64_t> numbers);
  /// Open extents can be compared only within one build.
  Key& add_extent(const Extent& extent);
  Key& add_extents(const Extents& extents);
  Key& add(const Type& type);
  /// All of a node but its inputs. A small constant is known by its elements, and a large one by
  /// its identity. The node must not call a routine or hold a nested graph.
  Key& add(const Node& node);

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Identifies the value of a node that is computed from constants. There is no key if library code
/// or a nested graph takes part, since those have no identity.
std::optional<Key> recipe_of(const Graph& graph, Id id);

/// The nodes that `root` needs, itself included, in the order of their ids. The search does not go
/// beneath a node for which `is_leaf` holds.
std::vector<Id> nodes_beneath(const Graph& graph, Id root,
                              const std::function<bool(Id)>& is_leaf = {});

}  // namespace headrace::ir
