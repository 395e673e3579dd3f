#include "base/ranks.h"

#include "base/error.h"

namespace headrace {
namespace {

// It is never destroyed, since it may hold an object of an interpreter that has already ended.
RankSummer& current_summer() {
  static auto* const summer = new RankSummer;
  return *summer;
}

}  // namespace

void set_rank_summer(RankSummer summer) { current_summer() = std::move(summer); }

std::vector<Tensor> sum_over_ranks(std::span<const Tensor> tensors) {
  if (!current_summer()) {
    fail(ErrorCode::FailedPrecondition,
         "this process has no other ranks; start it with `headrace python --distributed`");
  }
  return current_summer()(tensors);
}

}  // namespace headrace
