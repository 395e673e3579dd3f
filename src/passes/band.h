#pragma once

// Computing part of a tensor from parts of its operands.

#include <optional>

#include "ir/build.h"

namespace headrace::passes {

/// The middle axis of a tensor seen as [rest, extent, inner]. Unlike an axis number, it survives a
/// reshape.
struct Band {
  int64_t extent;
  int64_t inner;
  auto operator<=>(const Band&) const = default;
};

/// The band of an axis.
Band band_of(const Shape& shape, int axis);
/// The shape of `count` positions of a band: `shape` with one axis shorter, if the band lies in
/// one.
Shape narrowed(const Shape& shape, Band band, int64_t count);

/// For each operand, the band of it that a position of the node's band needs, or none if it needs
/// all.
using OperandBands = std::vector<std::optional<Band>>;
/// No value if the node mixes the positions, or has no operands to pass the band to.
std::optional<OperandBands> operand_bands(const ir::Graph& graph, const ir::Node& node, Band band);

/// `count` positions of the node, from its operands narrowed as `operand_bands` says.
ir::Value narrowed_node(ir::Graph& out, ir::Node node, Band band, int64_t count,
                        const ir::Values& operands);
/// `count` positions of `whole` from an integer scalar on, in the `narrowed` shape.
ir::Value take(ir::Value whole, Band band, ir::Value start, int64_t count);

}  // namespace headrace::passes
