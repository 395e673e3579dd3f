#include "tile/builder.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "codegen/structure.h"
#include "headrace/error.h"

namespace headrace::tile {
namespace {

int64_t count(const Kernel& kernel, Op op) {
  return std::count_if(kernel.insts.begin(), kernel.insts.end(),
                       [&](const Inst& inst) { return inst.op == op; });
}

TEST(Builder, HoistsAndSharesOnlyWhatIsPure) {
  Builder b;
  const int in = b.add_buffer(DType::F32, Access::Read);
  const int out = b.add_buffer(DType::F32, Access::Write);
  Expr inner;
  b.loop(b.index(0), b.size(4), b.index(1), [&](Expr i) {
    b.loop(b.index(0), b.size(4), b.index(1), [&](Expr j) {
      inner = i + j;
      EXPECT_EQ(b.depth_of(inner), 2);
      EXPECT_EQ(b.depth_of(b.load(in, i * b.size(3), 8)), 1);
      EXPECT_EQ(b.load(in, i, 8).id, b.load(in, i, 8).id);
      EXPECT_EQ(b.depth_of(b.load(out, i, 8)), 2);
      EXPECT_NE(b.load(out, i, 8).id, b.load(out, i, 8).id);
      b.at_depth(1, [&] {
        EXPECT_FALSE(b.in_scope(j));
        EXPECT_EQ(b.depth_of(b.load(out, i, 8)), 1);
      });
      EXPECT_TRUE(b.in_scope(j));
    });
    EXPECT_FALSE(b.in_scope(inner));
    EXPECT_THROW(inner + i, Error);
  });
}

TEST(Builder, FoldsIntegerLiteralsButNotFloatsOrSettings) {
  Builder b;
  const Expr x = b.task_begin();
  EXPECT_EQ((x + b.index(0)).id, x.id);
  EXPECT_EQ((b.index(1) * x).id, x.id);
  EXPECT_EQ((x * b.index(0)).id, b.index(0).id);
  EXPECT_EQ((b.index(6) * b.index(7)).id, b.index(42).id);
  EXPECT_EQ((x + b.splat(b.index(0), 4)).lanes(), 4);
  EXPECT_NE((b.index(0) - x).id, x.id);
  EXPECT_NE((x + b.size(0)).id, x.id);
  EXPECT_NE(b.size(5).id, b.size(5).id);
  const Expr real = b.cast(x, DType::F32);
  EXPECT_NE((real + b.literal(DType::F32, 0)).id, real.id);
}

Kernel sum_kernel(int64_t extent, bool with_waste) {
  Builder b;
  const int in = b.add_buffer(DType::F32, Access::Read);
  const int out = b.add_buffer(DType::F32, Access::Write);
  const Expr zero = b.literal(DType::F32, 0);
  const Expr begin = b.index(0);
  const Expr end = b.size(extent);
  const Expr step = b.index(1);
  if (with_waste) b.loop(begin, end, step, [&](Expr i) { b.prefetch(in, i); });
  const Exprs sums =
      b.loop(begin, end, step, Exprs(with_waste ? 2 : 1, zero), [&](Expr i, Exprs c) {
        for (Expr& sum : c) sum = sum + b.load(in, i, 1);
        return c;
      });
  b.store(out, begin, sums.back());
  return b.finish("sum", 1, 0);
}

TEST(Builder, DeadLoopsAndCarriedValuesLeaveNoTrace) {
  const Kernel kernel = sum_kernel(3, true);
  EXPECT_EQ(count(kernel, Op::Loop), 1);
  EXPECT_EQ(count(kernel, Op::Carried), 1);
  EXPECT_EQ(codegen::structure_of(kernel), codegen::structure_of(sum_kernel(9, false)));
}

TEST(Builder, PrintsAKernel) {
  EXPECT_EQ(to_text(sum_kernel(3, false)), R"(kernel sum: 1 tasks of 0 cycles, 0 bytes of scratch
  @0: float32 read
  @1: float32 write
  %0: float32 = literal 0
  %1: int64 = literal 0
  %2: int64 = setting 0 (3)
  %3: int64 = literal 1
  %8 = for %4 from %1 to %2 by %3 carrying %0 {
    %5: float32 = carried 0
    %6: float32 = load @0 %4
    %7: float32 = add %5 %6
    yield %7
  }
  %9: float32 = result 0 of %8
  store @1 %9 %1
)");
}

}  // namespace
}  // namespace headrace::tile
