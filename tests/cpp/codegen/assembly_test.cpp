// The quality of the code, for every instruction set on any host.

#include <gtest/gtest.h>

#include <cctype>
#include <sstream>

#include "codegen/generate.h"
#include "harness.h"
#include "ir/build.h"
#include "passes/fusion/fuse.h"
#include "tile/math.h"
#include "tile/schedule.h"

namespace headrace::codegen {
namespace {

using ir::Fn;
using tile::Access;
using tile::Expr;
using tile::Exprs;

/// The kernel that the schedules make for a dense layer on `isa`.
tile::Kernel product_kernel(Isa isa, int64_t depth, int64_t vectors) {
  ir::Graph graph;
  const int64_t columns = vectors * target_of(isa).vector_bytes / 4;
  const ir::Value product =
      ir::dot(graph.add_param({DType::F32, {120, depth}}),
              ir::constant(graph, Tensor::zeros(DType::F32, {depth, columns})));
  graph.add_result(ir::clamp(product + graph.add_param({DType::F32, {columns}}), 0, 6));
  const ir::Group group = passes::fuse(graph).at(0);
  const tile::Form form(graph, group);
  return tile::schedule(form.isolated(), {.target = target_of(isa)}).kernel;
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
    if (line.size() > 1 && line[0] == '\t' && std::isalpha(line[1]) != 0) block += line + "\n";
    if (line.empty()) continue;
    if (line.starts_with('\t') && !line.starts_with("\tj") && !line.starts_with("\tb.")) continue;
    if (count(block, word) > count(best, word)) best = block;
    block.clear();
  }
  return best;
}

TEST(Assembly, AProductKeepsItsTileInRegisters) {
  struct Case {
    Isa isa;
    int rows, vectors;
    std::string multiply, vector, stack, frame;
  };
  for (const Case& c : {Case{Isa::Avx2, 6, 2, "vfmadd", "ymm", "rsp", "rbp"},
                        Case{Isa::Avx512, 6, 4, "vfmadd", "zmm", "rsp", "rbp"},
                        Case{Isa::Neon, 6, 4, "fmla", ".4s", "[sp", "[x29"},
                        Case{Isa::Avx2, 4, 3, "vfmadd", "ymm", "rsp", "rbp"},
                        Case{Isa::Avx512, 8, 3, "vfmadd", "zmm", "rsp", "rbp"},
                        Case{Isa::Neon, 8, 3, "fmla", ".4s", "[sp", "[x29"}}) {
    // A short sum is finished in its registers.
    for (const auto& [depth, compiled_in] : {std::pair(768, true), {768, false}, {64, true}}) {
      const tile::Kernel kernel = product_kernel(c.isa, depth, int64_t{3} * c.vectors);
      const Fixed fixed = compiled_in ? fix_all(kernel) : Fixed(kernel.settings.size());
      const std::string loop =
          hottest_block(generate_listing(kernel, fixed, c.isa).assembly, c.multiply);
      SCOPED_TRACE(loop);
      const int64_t products = int64_t{c.rows} * c.vectors;
      EXPECT_EQ(count(loop, c.multiply), products);
      EXPECT_GE(count(loop, c.vector), products);
      EXPECT_EQ(count(loop, c.stack) + count(loop, c.frame), 0);
      EXPECT_LE(count(loop, "\tlea"), c.vectors % 2) << "only a stride of three needs one";
      EXPECT_LE(count(loop, "\n"), products + c.rows + c.vectors + 12);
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
