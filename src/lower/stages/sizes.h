#pragma once

// Small integer tensors that follow from the sizes of a call, such as the result of Shape and the
// arithmetic that a graph does on it, read as extents.

#include <optional>
#include <unordered_map>

#include "ir/build.h"

namespace headrace::lower {

/// A tensor of more elements is data, and not a list of sizes.
inline constexpr int64_t kMostSizes = 64;

/// Whether a tensor of this type could be a list of sizes, or of answers about them.
bool may_hold_sizes(const ir::Type& type);

/// The elements of a value that depends on open extents and on nothing else. There is no result if
/// it is not made by integer arithmetic and movement. Comparisons on the way are decided under
/// guards, so a bool is always fixed, and one that depends on data gives no result.
std::optional<Extents> open_elements(ir::Value value);

/// The same for a value that is to serve as sizes. It may follow from `counters`, which are the
/// parameters that are known as extents, and from products of sizes that depend on data. Such a
/// product could pass the range of an int32, but would then be no valid size in TensorFlow.
std::optional<Extents> read_as_sizes(ir::Value value,
                                     const std::unordered_map<ir::Id, Extent>& counters = {});

/// A tensor with these elements.
ir::Value tensor_of_sizes(ir::Graph& graph, const ir::Type& type, const Extents& elements);

/// Fixes the open extents on which a value depends, if there are any: see Extent::fixed.
void fix_sizes_beneath(ir::Value value);

}  // namespace headrace::lower
