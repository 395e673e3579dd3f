#pragma once

#include <gtest/gtest.h>

#include <random>

#include "ir/build.h"

namespace headrace::testing {

using Random = std::mt19937_64;

inline int64_t pick(Random& random, int64_t count) {
  return static_cast<int64_t>(random() % count);
}
/// Floats in [-1, 1], and small integers of either sign.
Tensor random_tensor(Random& random, const ir::Type& type);

/// Compiles `graph` both exactly and for varying shapes, runs it on random arguments with a guard
/// page after and then before every buffer and with none, and compares it with the interpreter.
/// Seeds take turns at the schedules for 8, 16 and 4 lanes, which run on any CPU.
::testing::AssertionResult agrees(const ir::GraphPtr& graph, uint64_t seed = 0,
                                  double tolerance = 2e-5);

/// Whether the results are the same bits on one, two and three threads.
::testing::AssertionResult ignores_threads(const ir::GraphPtr& graph);

/// The graph after every pass, as text.
std::string optimized(const ir::GraphPtr& graph);

/// Sets the pool's threads while it lives, whatever the machine has.
struct ForcedThreads {
  explicit ForcedThreads(int count);
  ForcedThreads(const ForcedThreads&) = delete;
  ForcedThreads& operator=(const ForcedThreads&) = delete;
  ~ForcedThreads();
};

/// A constant of random numbers.
ir::Value weights(ir::Graph& graph, const ir::Type& type);

/// A graph whose results are `body` of its parameters.
ir::GraphPtr graph_of(const std::vector<ir::Type>& params,
                      const std::function<ir::Values(ir::Graph&, const ir::Values&)>& body);

inline ir::Type f32(Extents shape) { return {DType::F32, std::move(shape)}; }

}  // namespace headrace::testing
