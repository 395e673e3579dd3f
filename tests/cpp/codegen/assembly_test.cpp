// The quality of the code, for every instruction set on any host.

#include <gtest/gtest.h>

#include <sstream>

#include "codegen/generate.h"
#include "harness.h"
#include "tile/math.h"

namespace headrace::codegen {
namespace {

using ir::Fn;
using tile::Access;
using tile::Expr;
using tile::Exprs;

constexpr int kUnroll = 4;

/// Each task multiplies `rows` rows by a packed panel that is `vectors` vectors wide.
tile::Kernel product_kernel(int rows, int vectors, int lanes) {
  tile::Builder b;
  const int left = b.add_buffer(DType::F32, Access::Read);
  const int right = b.add_buffer(DType::F32, Access::Read);
  const int out = b.add_buffer(DType::F32, Access::Write);
  const Expr depth = b.size(768);
  const Expr stride = b.size(784);
  const Expr last_row = b.size(127);
  const auto index = [&](int value) { return b.index(value); };
  b.loop(b.task_begin(), b.task_end(), index(1), [&](Expr task) {
    const auto step = [&](Expr k, Exprs sums) {
      for (int i = 0; i < std::ssize(sums); ++i) {
        const Expr row = b.lesser(task * index(rows) + index(i / vectors), last_row);
        const Expr column = k * index(vectors * lanes) + index(i % vectors * lanes);
        sums[i] = b.fma(b.load(left, row * stride + k, 1), b.load(right, column, lanes), sums[i]);
      }
      return sums;
    };
    const Exprs zeros(static_cast<size_t>(rows) * vectors,
                      b.splat(b.literal(DType::F32, 0), lanes));
    const Exprs sums = b.loop(index(0), depth, index(1), zeros, step, kUnroll);
    for (int i = 0; i < std::ssize(sums); ++i) {
      b.store(out, (task * index(rows * vectors) + index(i)) * index(lanes), sums[i]);
    }
  });
  return b.finish("product", 1, 0);
}

int64_t count(const std::string& text, const std::string& word) {
  int64_t found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

/// The instructions of the basic block in which `word` is most frequent.
std::string hottest_block(const std::string& assembly, const std::string& word) {
  std::istringstream lines(assembly);
  std::string best;
  std::string block;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('\t') && !line.starts_with("\t.")) block += line + "\n";
    if (line.starts_with('\t') && !line.starts_with("\tj") && !line.starts_with("\tb.")) continue;
    if (count(block, word) > count(best, word)) best = block;
    block.clear();
  }
  return best;
}

TEST(Assembly, AProductKeepsItsTileInRegisters) {
  struct Case {
    Isa isa;
    int rows, vectors, lanes;
    std::string multiply, vector, stack, frame;
  };
  for (const Case& c : {Case{Isa::Avx2, 6, 2, 8, "vfmadd", "ymm", "rsp", "rbp"},
                        Case{Isa::Avx512, 6, 4, 16, "vfmadd", "zmm", "rsp", "rbp"},
                        Case{Isa::Neon, 6, 4, 4, "fmla", ".4s", "[sp", "[x29"}}) {
    const tile::Kernel kernel = product_kernel(c.rows, c.vectors, c.lanes);
    for (const Fixed& fixed : {fix_all(kernel), Fixed(kernel.settings.size())}) {
      const std::string loop =
          hottest_block(generate_listing(kernel, fixed, c.isa).assembly, c.multiply);
      SCOPED_TRACE(loop);
      const int64_t products = int64_t{kUnroll} * c.rows * c.vectors;
      EXPECT_EQ(count(loop, c.multiply), products);
      EXPECT_GE(count(loop, c.vector), products);
      EXPECT_EQ(count(loop, c.stack) + count(loop, c.frame), 0);
      EXPECT_LE(count(loop, "\n"), products + kUnroll * (c.rows + c.vectors) + 12);
    }
  }
}

tile::Kernel relu_kernel(int64_t extent) {
  tile::Builder b;
  const int data = b.add_buffer(DType::F32, Access::Write);
  const Expr end = b.size(extent);
  b.loop(b.index(0), end, b.index(8), [&](Expr i) {
    const Expr mask = b.lane_numbers(DType::I64, 8) < end - i;
    b.store(data, i, tile::compute(Fn::Max, {b.load(data, i, 8, mask), b.literal(DType::F32, 0)}),
            mask);
  });
  return b.finish("relu", 1, 0);
}

std::string avx2_assembly(const tile::Kernel& kernel) {
  return generate_listing(kernel, fix_all(kernel), Isa::Avx2).assembly;
}

TEST(Assembly, ALoopOfOneTripOrNoneVanishes) {
  const std::string once = avx2_assembly(relu_kernel(8));
  EXPECT_EQ(count(once, "\tj"), 0) << once;
  EXPECT_EQ(count(once, "vmaxps"), 1) << once;
  EXPECT_EQ(count(once, "vcmp") + count(once, "vmaskmov"), 0) << once;
  EXPECT_EQ(count(avx2_assembly(relu_kernel(0)), "ymm"), 0);
}

TEST(Assembly, ALeadingMaskIsOneNarrowComparison) {
  const std::string assembly = avx2_assembly(relu_kernel(100));
  EXPECT_EQ(count(assembly, "vpcmpgtd"), 1) << assembly;
  EXPECT_EQ(count(assembly, "vpcmpgtq") + count(assembly, "vpack"), 0) << assembly;
}

TEST(Assembly, EveryInstructionSetCompilesTheInlineFunctions) {
  for (Isa isa : {Isa::Avx512, Isa::Neon}) {
    tile::Builder b;
    const Expr mask = b.lane_numbers(DType::I64, 16) < b.size(5);
    for (DType dtype : {DType::F16, DType::F64}) {
      const int data = b.add_buffer(dtype, Access::Write);
      Expr x = b.load(data, b.lane_numbers(DType::I64, 16) * b.size(2), 16, mask);
      for (Fn fn : {Fn::Exp, Fn::Log, Fn::Sin, Fn::Round, Fn::Tanh}) x = tile::compute(fn, {x});
      b.store(data, b.index(0), tile::compute(Fn::Max, {x, b.load(data, b.index(0), 16, mask)}),
              mask);
    }
    const tile::Kernel kernel = b.finish("all", 1, 0);
    const Listing listing = generate_listing(kernel, Fixed(kernel.settings.size()), isa);
    EXPECT_TRUE(listing.object.starts_with("\177ELF"));
    // The only calls are those of Sin's way out, which go through a register.
    EXPECT_EQ(count(listing.assembly, isa == Isa::Neon ? "\tbl\t" : "@PLT"), 0) << listing.assembly;
  }
}

}  // namespace
}  // namespace headrace::codegen
