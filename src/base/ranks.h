#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "headrace/tensor.h"

// The processes of one distributed run are its ranks. The engine has no transport of its own, so
// whoever started the run says how they add up their tensors.
namespace headrace {

/// The name of the op that sums, and of its routine.
inline constexpr std::string_view kSumOverRanks = "SumOverRanks";

/// Fills `sums` with each term's sum over all the ranks, which make the same calls in one order.
using RankSummer = std::function<void(std::span<const Tensor> terms, std::span<Tensor> sums)>;

/// Call it before any program that sums is run.
void set_rank_summer(RankSummer summer);

/// Throws FailedPrecondition if no summer has been set.
void sum_over_ranks(std::span<const Tensor> terms, std::span<Tensor> sums);

}  // namespace headrace
