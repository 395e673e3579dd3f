// The one op that TensorFlow lacks: the sums of distributed training.

#include "base/ranks.h"

#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

// As an effect, it runs on the calling thread, and in the same order on every rank.
Values sum_buckets(const Op& op) {
  const Values buckets = op.inputs();
  std::vector<Type> types;
  for (const Value bucket : buckets) {
    require(is_plain(bucket.dtype()), "only numbers can be summed, not {}", bucket.dtype());
    types.push_back(bucket.type());
  }
  const auto exchange = [](Inputs in, Outputs out, Workers&) { sum_over_ranks(in, out); };
  return ir::call(op.graph(), {routine_of(op, exchange), std::move(types)}, buckets,
                  /*effect=*/true);
}

}  // namespace

void add_ranks(OpTable& table) { table.add(kSumOverRanks, sum_buckets).stateful(); }

}  // namespace headrace::lower
