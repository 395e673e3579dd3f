// The one op that TensorFlow lacks: the sums of distributed training.

#include "base/ranks.h"

#include "lower/op.h"

namespace headrace::lower {
namespace {

Values sum(const Op& op) {
  Values buckets;
  for (int i = 0; i < op.num_inputs(); ++i) buckets.push_back(op[i]);
  const auto exchange = [](std::span<const Tensor> in, Workers&) { return sum_over_ranks(in); };
  return op.between_stages(buckets, exchange, /*effect=*/true);
}

}  // namespace

// It is not marked as stateful, so that the stage goes on with the variables that need no sum.
void add_ranks(OpTable& table) { table.add("SumOverRanks", sum); }

}  // namespace headrace::lower
