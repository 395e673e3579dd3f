#pragma once

#include "ir/graph.h"

namespace headrace::passes {

/// How large a graph's open images are, for cost estimates. The largest image is small, middling or
/// large, which takes two guards, and the others are taken to keep in proportion to it. So all the
/// layers of a network change their methods together, and it needs at most three plans for that.
class ImageScale {
 public:
  explicit ImageScale(const ir::Graph& graph);

  /// A usual value, among the calls that pass the guards, of a count that grows as the pixels do.
  /// A fixed count records no guard.
  double estimate(const Extent& count) const;

 private:
  Extent pixels_ = 0;  ///< Of the largest open image of a convolution, through its batch.
};

}  // namespace headrace::passes
