#pragma once

#include <optional>
#include <span>

#include "base/fork.h"
#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::runtime {

/// What one run of a plan takes and gives.
struct Invocation {
  std::span<const Tensor> arguments;
  std::span<Tensor> results;
  Workers& workers;
  /// The numbers for which the plan's symbols stand.
  std::span<const int64_t> sizes = {};
  /// Given if the arguments that the plan overwrites are variables which others can see. It is
  /// engaged before the first write, and the caller ends that delay after its commit.
  std::optional<ForkDelay>* overwriting = nullptr;
  /// The addresses of the weights that follow from variables.
  std::span<void* const> weights = {};
};

}  // namespace headrace::runtime
