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

void sum_over_ranks(std::span<const Tensor> terms, std::span<Tensor> sums) {
  if (!current_summer()) {
    fail(ErrorCode::FailedPrecondition,
         "this process has no other ranks; start it with `headrace python --distributed`");
  }
  current_summer()(terms, sums);
}

}  // namespace headrace
