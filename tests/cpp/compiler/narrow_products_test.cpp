// Each micro-kernel that this CPU has, beside the interpreter. `make test-emulated` runs the rest.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "base/elements.h"
#include "base/memory.h"
#include "codegen/cache.h"
#include "engine/compiler.h"
#include "narrow_cases.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

namespace headrace::testing {
namespace {

bool runs_here(const MicroKernel& kernel, Isa isa) {
  if (!can_run(isa)) return false;
  if (!kernel.instruction) return true;
  if (!native_features().has(*kernel.instruction)) return false;
  switch (*kernel.instruction) {
    case Feature::Pmaddubsw: return isa >= Isa::Sse41;
    case Feature::AvxVnni: return isa >= Isa::Avx2;
    case Feature::Avx512Vnni:
    case Feature::Avx512Bf16: return isa == Isa::Avx512;
    default: return true;
  }
}

::testing::AssertionResult is_wanted(const Tensor& result, const NarrowCase& one) {
  const std::vector<double> got = to_doubles(result);
  const std::vector<double> wanted = to_doubles(one.wanted);
  if (result.dtype() != one.wanted.dtype() || got.size() != wanted.size())
    return ::testing::AssertionFailure() << one.name << " has another type";
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) <= one.allowed_error) continue;
    return ::testing::AssertionFailure() << fmt::format(
               "{} has {} at {} where the interpreter has {}", one.name, got[i], i, wanted[i]);
  }
  return ::testing::AssertionSuccess();
}

/// Runs a program with an inaccessible page after each of its buffers, and gives its result.
Tensor run_guarded(const BareProgram& program, codegen::KernelCache& cache) {
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> table;
  for (const Tensor& buffer : program.buffers) {
    memory.push_back(allocate_guarded(buffer.bytes(), Guard::After));
    table.push_back(std::memcpy(memory.back().get(), buffer.raw(), buffer.bytes()));
  }
  for (const auto& [kernel, slots, settings] : program.launches) {
    Workers alone;
    const codegen::Code code = cache.compile({{&kernel}}, codegen::Reuse::Exact, alone)[0];
    const auto scratch = allocate_guarded(kernel.scratch_bytes.example(), Guard::After);
    const uint64_t mode = runtime::float_mode();
    runtime::set_float_mode(runtime::kComputeFloatMode);
    code.fn(table.data(), slots.data(), settings.data(), scratch.get(), 0, kernel.tasks.example());
    runtime::set_float_mode(mode);
  }
  const Tensor& result = program.buffers[program.result];
  return Tensor::borrow(result.dtype(), result.shape(), table[program.result],
                        memory[program.result]);
}

/// The parameter is a position in `narrow_kernels`.
class NarrowProducts : public ::testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    if (!runs_here(kernel_, capped_isa())) GTEST_SKIP() << "This CPU lacks the instruction.";
  }

  const MicroKernel kernel_ = narrow_kernels()[GetParam()];
};

TEST_P(NarrowProducts, AgreeWithTheInterpreterOnEachInstructionSet) {
  const std::vector<NarrowCase> cases = narrow_cases(kernel_);
  for (Isa isa : {Isa::Sse2, Isa::Sse41, Isa::Avx2, Isa::Avx512, Isa::Neon}) {
    if (!runs_here(kernel_, isa)) continue;
    SCOPED_TRACE(name_of(isa));
    codegen::KernelCache cache({.isa = isa});
    for (const NarrowCase& one : cases) {
      const BareProgram program = bare_program(one, target_for(isa, kernel_));
      EXPECT_TRUE(!one.needs_instruction || program.uses(*kernel_.instruction)) << one.name;
      EXPECT_TRUE(is_wanted(run_guarded(program, cache), one));
    }
  }
}

TEST_P(NarrowProducts, AgreeWithTheInterpreterInAPlan) {
  const tile::Target target = target_for(capped_isa(), kernel_);
  runtime::Team team;
  for (const NarrowCase& one : narrow_cases(kernel_)) {
    std::vector<Tensor> results(1);
    engine::Compiler(&target)
        .compile(one.graph, {}, team)
        ->run({one.arguments, results, team, one.sizes});
    EXPECT_TRUE(is_wanted(results[0], one));
  }
}

INSTANTIATE_TEST_SUITE_P(, NarrowProducts, ::testing::Range<size_t>(0, narrow_kernels().size()),
                         [](const auto& test) { return label_of(narrow_kernels()[test.param]); });

}  // namespace
}  // namespace headrace::testing
