#pragma once

#include <functional>
#include <span>
#include <vector>

#include "headrace/tensor.h"

// The processes of one distributed run are its ranks. The engine has no transport of its own, so
// whoever started the run says how they add up their tensors.
namespace headrace {

/// Gives each tensor's sum over all the ranks, which must all make the same calls in one order.
using RankSummer = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// Call it before any program that sums is run.
void set_rank_summer(RankSummer summer);

/// Throws FailedPrecondition if no summer has been set.
std::vector<Tensor> sum_over_ranks(std::span<const Tensor> tensors);

}  // namespace headrace
