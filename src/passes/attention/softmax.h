#pragma once

// Recognises, among scores, a product whose left operand is a softmax of their rows:
//
//   e = exp(s - max(s));  p = e / sum(e);  y = dropout(p) @ v
//
// `s` may be anything, so any mask or bias will do. Between `p` and the product may lie any steps
// that are linear in `p`.

#include "passes/attention/scores.h"

namespace headrace::passes {

struct SoftmaxProduct {
  ir::Id logits;         ///< s
  ir::Id probabilities;  ///< p
  ir::Id product;        ///< y
  /// The elementwise steps from `p` to the product, in order, each with the operand that holds `p`.
  std::vector<std::pair<ir::Id, size_t>> steps;
  Extent columns;
};

/// It is found only if it is the round's one exit, so that nothing else needs `p`.
std::optional<SoftmaxProduct> softmax_product_of(const ir::Graph& graph, const Scores& scores,
                                                 int round);

}  // namespace headrace::passes
