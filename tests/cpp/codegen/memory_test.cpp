// Masks, gathers, scratch and loops, between guard pages.

#include <gtest/gtest.h>

#include <numeric>

#include "base/elements.h"
#include "base/error.h"
#include "harness.h"
#include "reference/primitives.h"

namespace headrace::codegen {
namespace {

using ir::Fn;
using tile::Access;
using tile::Expr;
using tile::Exprs;

Tensor counting(DType dtype, int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), 1);
  return reference::convert(Tensor::of(values), dtype);
}

enum class Form : uint8_t { Leading, Trailing, Gather };

/// Copies `count` elements with one masked vector that reaches outside the buffers.
tile::Kernel copy_kernel(DType dtype, int lanes, Form form, int64_t count) {
  tile::Builder b;
  const int in = b.add_buffer(dtype, Access::Read);
  const int out = b.add_buffer(dtype, Access::Write);
  const Expr numbers = b.lane_numbers(DType::I64, lanes);
  const Expr size = b.size(count);
  Expr index = b.index(0);
  Expr mask = numbers < size;
  if (form == Form::Trailing) {
    index = size - b.index(lanes);
    mask = b.index(0) <= numbers + index;
  }
  if (form == Form::Gather) index = b.cast(numbers, DType::I32);
  // The loop puts the mask and its uses in different blocks.
  b.loop(b.task_begin(), b.task_end(), b.index(1), [&](Expr task) {
    const Expr at = index + b.cast(task, index.dtype());
    b.store(out, at, b.load(in, at, lanes, mask), mask);
  });
  return b.finish("copy", 1, 0);
}

void expect_copy(const Code& code, const tile::Kernel& kernel, Form form, int64_t count) {
  const DType dtype = kernel.buffers[0].dtype;
  const Guard side = form == Form::Trailing ? Guard::Before : Guard::After;
  const std::vector<Tensor> buffers = {guarded(counting(dtype, count), side),
                                       guarded(Tensor::zeros(dtype, {count}), side)};
  run(code, kernel, buffers);
  EXPECT_TRUE(identical(buffers[0], buffers[1])) << count;
}

TEST(Memory, MaskedLanesAreNeverTouched) {
  const std::vector<std::pair<DType, int>> types = {{DType::Bool, 8}, {DType::I16, 16},
                                                    {DType::F32, 1},  {DType::F32, 8},
                                                    {DType::F32, 32}, {DType::F64, 6}};
  for (Isa isa : {runnable_isas().front(), native_isa()}) {
    for (const auto& [dtype, lanes] : types) {
      for (Form form : {Form::Leading, Form::Trailing, Form::Gather}) {
        SCOPED_TRACE(fmt::format("{} x {} on {}, form {}", dtype, lanes, name_of(isa),
                                 static_cast<int>(form)));
        const Code general = code_for(copy_kernel(dtype, lanes, form, 0), isa, false);
        for (int count = 0; count <= lanes; ++count) {
          const tile::Kernel kernel = copy_kernel(dtype, lanes, form, count);
          expect_copy(general, kernel, form, count);
          if (count == lanes - 1 || count == 3)
            expect_copy(code_for(kernel, isa), kernel, form, count);
        }
      }
    }
  }
}

TEST(Memory, MaskedLanesReadZero) {
  for (Isa isa : runnable_isas()) {
    for (bool compiled_in : {false, true}) {
      tile::Builder b;
      const int in = b.add_buffer(DType::I32, Access::Read);
      const int out = b.add_buffer(DType::I32, Access::Write);
      const Expr numbers = b.lane_numbers(DType::I64, 4);
      b.store(out, b.index(0), b.load(in, b.index(0), 4, numbers < b.size(3)));
      b.store(out, b.index(4), b.load(in, b.index(2) - numbers, 4, numbers < b.size(2)));
      b.store(out, b.index(8),
              b.load(in, b.index(0), 4, numbers < b.size(-(int64_t{1} << 32) + 2)));
      const tile::Kernel kernel = b.finish("zeros", 1, 0);
      const Tensor result = counting(DType::I32, 12);
      run(code_for(kernel, isa, compiled_in), kernel, {guarded(counting(DType::I32, 3)), result});
      EXPECT_EQ(to_ints(result), Shape({1, 2, 3, 0, 3, 2, 0, 0, 0, 0, 0, 0}));
    }
  }
}

TEST(Memory, ScratchBuffersAreDisjointAndShufflesMixWidths) {
  tile::Builder b;
  const int out = b.add_buffer(DType::I32, Access::Write);
  const int first = b.add_scratch(DType::I32, 17);
  const int second = b.add_scratch(DType::I32, 16);
  const Expr numbers = b.lane_numbers(DType::I32, 16);
  b.store(first, b.index(1), numbers);
  b.store(second, b.index(0), -numbers);
  const Expr total = b.reduce_lanes(Fn::Add, b.load(first, b.index(1), 16));
  b.store(out, b.index(0), b.shuffle(total, b.load(second, b.index(0), 4), {4, 0, 2}));
  const tile::Kernel kernel = b.finish("scratch", 1, 0);
  const Tensor result = Tensor::zeros(DType::I32, {3});
  run(code_for(kernel, native_isa(), false), kernel, {result});
  EXPECT_EQ(to_ints(result), Shape({-3, 120, -1}));
}

/// Fibonacci's pair, with the counter added in, so that order and every trip count.
tile::Kernel loop_kernel(int64_t end) {
  tile::Builder b;
  const int out = b.add_buffer(DType::I64, Access::Write);
  const Exprs last = b.loop(b.size(-2), b.size(end), b.size(3), {b.index(0), b.index(1)},
                            [](Expr i, const Exprs& c) { return Exprs{c[1], c[0] + c[1] + i}; });
  b.store(out, b.index(0), b.shuffle(last[0], last[1], {0, 1}));
  return b.finish("loop", 1, 0);
}

TEST(Loops, TakeEveryTrip) {
  const Code general = code_for(loop_kernel(0), native_isa(), false);
  for (int64_t end : {-9, -2, -1, 1, 2, 10, 11, 20, 22, 23, 40}) {
    Shape expected = {0, 1};
    for (int64_t i = -2; i < end; i += 3) expected = {expected[1], expected[0] + expected[1] + i};
    const tile::Kernel kernel = loop_kernel(end);
    for (const Code& code : {general, code_for(kernel, native_isa())}) {
      const Tensor result = Tensor::zeros(DType::I64, {2});
      run(code, kernel, {result});
      EXPECT_EQ(to_ints(result), expected) << end;
    }
  }
}

}  // namespace
}  // namespace headrace::codegen
