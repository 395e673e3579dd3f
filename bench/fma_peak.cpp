// usage: fma_peak THREADS
// Prints the float32 GFLOP/s that THREADS threads reach on multiply-adds held in registers.
// Compile it with -O2 -ffp-contract=fast.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

using Lanes4 = float __attribute__((vector_size(16)));

constexpr int kRounds = 8;
constexpr int kSteps = 10'000'000;

/// Runs enough independent chains to hide the latency, and returns the operations done.
template <class Vector, int kChains>
[[gnu::always_inline]] inline double run_chains() {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  volatile float opaque = 1e-3F;
  Vector a = Vector{} + opaque;
  std::array<Vector, kChains> sums{};
#pragma GCC unroll 32
  for (int i = 0; i < kChains; ++i) sums[i] += opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * a + a;
  }
#pragma GCC unroll 32
  for (int i = 0; i < kChains; ++i) a += sums[i];
  for (int lane = 0; lane < kLanes; ++lane) opaque = a[lane];
  return 2.0 * kSteps * kChains * kLanes;
}

#if defined(__x86_64__)
using Lanes8 = float __attribute__((vector_size(32)));
using Lanes16 = float __attribute__((vector_size(64)));

[[gnu::target("avx512f")]] double run_avx512() { return run_chains<Lanes16, 12>(); }
[[gnu::target("avx2,fma")]] double run_avx2() { return run_chains<Lanes8, 12>(); }

double run_widest() {
  if (__builtin_cpu_supports("avx512f")) return run_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_avx2();
  return run_chains<Lanes4, 12>();
}
#else
double run_widest() { return run_chains<Lanes4, 20>(); }
#endif

}  // namespace

int main(int argc, char** argv) {
  const size_t count = argc > 1 ? std::max(1L, std::strtol(argv[1], nullptr, 10)) : 1;
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<double> operations(count);
    std::vector<std::thread> threads;
    threads.reserve(count);
    const auto start = std::chrono::steady_clock::now();
    for (double& done : operations) threads.emplace_back([&done] { done = run_widest(); });
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations[0] * static_cast<double>(count) / time.count());
  }
  std::printf("%.1f\n", best / 1e9);
}
