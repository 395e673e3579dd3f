#include "passes/convolutions/image_scale.h"

#include <algorithm>

#include "passes/region.h"

namespace headrace::passes {
namespace {

// Each class starts at half of its usual number of pixels.
constexpr int64_t kSmall = 4 << 10;
constexpr int64_t kMiddling = 32 << 10;
constexpr int64_t kLarge = 256 << 10;

}  // namespace

ImageScale::ImageScale(const ir::Graph& graph) {
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.prim != ir::Prim::Conv || !is_settled(graph, node)) continue;
    // In a filter's gradient, the image has the filter's place.
    for (const Extents& shape : {node.type.shape, graph[node.inputs[1]].type.shape}) {
      const Extent pixels = element_count(subshape(shape, 0, static_cast<int>(shape.size()) - 1));
      if (!pixels.is_fixed() && pixels.typical() > pixels_.typical()) pixels_ = pixels;
    }
  }
}

double ImageScale::estimate(const Extent& count) const {
  const auto typical = static_cast<double>(count.typical());
  if (count.is_fixed() || pixels_.is_fixed()) return typical;
  const int64_t usual = pixels_ < kMiddling / 2 ? kSmall
                        : pixels_ < kLarge / 2  ? kMiddling
                                                : kLarge;
  return std::max(typical * static_cast<double>(usual) / static_cast<double>(pixels_.typical()),
                  static_cast<double>(count.least().value_or(1)));
}

}  // namespace headrace::passes
