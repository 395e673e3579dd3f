#include "tile/stagger.h"

#include <gtest/gtest.h>

#include <numeric>

#include "base/elements.h"
#include "codegen/isa.h"
#include "harness.h"
#include "tile/math.h"

namespace headrace::tile {
namespace {

constexpr int kLanes = 16;

/// Stores a long chain of each element of buffer 0 in buffer 1, and their total in buffer 2.
Kernel chain_kernel(int64_t trips, Access source) {
  Builder b;
  const int from = b.add_buffer(DType::F32, source);
  const int to = b.add_buffer(DType::F32, Access::Write);
  const int total = b.add_buffer(DType::F32, Access::Write);
  const Expr zeros = b.splat(b.literal(DType::F32, 0), kLanes);
  const auto trip = [&](Expr i, const Exprs& sums) {
    b.expect_trips(100);
    const Expr x = b.load(from, i, kLanes);
    Expr y = x;
    for (int link = 0; link < 3; ++link) y = compute(Fn::Exp, {-y});
    b.store(to, i, y + x);
    return Exprs{sums[0] + y};
  };
  const Exprs sums = b.loop(b.index(0), b.size(trips * kLanes), b.index(kLanes), {zeros}, trip);
  b.store(total, b.index(0), sums[0]);
  return b.finish("chain", 1, 0);
}

std::vector<double> run_in_place(const Kernel& kernel, int64_t trips, bool settings_compiled_in) {
  std::vector<float> numbers(trips * kLanes);
  std::iota(numbers.begin(), numbers.end(), 0.5F);
  const Tensor values = codegen::guarded(Tensor::of(numbers));
  const Tensor total = Tensor::zeros(DType::F32, {kLanes});
  const Isa isa = codegen::runnable_isas().back();
  codegen::run(codegen::code_for(kernel, isa, settings_compiled_in), kernel,
               {values, values, total});
  std::vector<double> results = to_doubles(values);
  for (double sum : to_doubles(total)) results.push_back(sum);
  return results;
}

TEST(Stagger, ChangesNoResultAndStaysWithinItsBuffers) {
  for (int64_t trips : {0, 1, 2, 3, 9}) {
    const Kernel plain = chain_kernel(trips, Access::Read);
    const Kernel staggered = stagger_loops(plain, {});
    EXPECT_GT(staggered.blocks[staggered.blocks.size() - 1].yields.size(), 1);
    for (bool compiled_in : {false, true})
      EXPECT_EQ(run_in_place(staggered, trips, compiled_in), run_in_place(plain, trips, false));
  }
}

TEST(Stagger, LeavesALoopThatMayReadWhatItWrote) {
  const Kernel kernel = chain_kernel(9, Access::Write);
  EXPECT_EQ(to_text(stagger_loops(kernel, {})), to_text(kernel));
}

}  // namespace
}  // namespace headrace::tile
