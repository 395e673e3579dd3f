#pragma once

// Computing part of a tensor from parts of its operands.

#include <optional>

#include "ir/build.h"

namespace headrace::passes {

/// The middle axis of a tensor seen as [rest, extent, inner]. Unlike an axis number, it survives a
/// reshape.
struct Band {
  Extent extent;
  Extent inner;
  // Bands compare by the form of their extents, which records no guard.
  bool operator==(const Band& other) const {
    return extent.is(other.extent) && inner.is(other.inner);
  }
  std::strong_ordering operator<=>(const Band& other) const {
    const std::strong_ordering order = compare_forms(extent, other.extent);
    return order != 0 ? order : compare_forms(inner, other.inner);
  }
};

/// The band of an axis.
Band band_of(const Extents& shape, int axis);
/// The shape of `count` positions of a band: `shape` with one axis shorter, if the band lies in
/// one.
Extents narrowed(const Extents& shape, const Band& band, int64_t count);

/// For each operand, the band of it that a position of the node's band needs, or none if it needs
/// all.
using OperandBands = std::vector<std::optional<Band>>;
/// No value if the node mixes the positions, or has no operands to pass the band to.
std::optional<OperandBands> operand_bands(const ir::Graph& graph, const ir::Node& node,
                                          const Band& band);

/// `count` positions of the node, from its operands narrowed as `operand_bands` says.
ir::Value narrowed_node(ir::Graph& out, ir::Node node, const Band& band, int64_t count,
                        const ir::Values& operands);
/// `count` positions of `whole` from an integer scalar on, in the `narrowed` shape.
ir::Value take(ir::Value whole, const Band& band, ir::Value start, int64_t count);

}  // namespace headrace::passes
