#include "base/micro_kernels.h"

#include <array>

namespace headrace {
namespace {

bool runs_on(const MicroKernel& kernel, Features cpu) {
  return !kernel.instruction || cpu.has(*kernel.instruction);
}

}  // namespace

// None of these saturates. pmaddubsw would be faster than pmaddwd, but it does.
std::span<const MicroKernel> micro_kernels() {
  using enum DType;
  static constexpr auto kTable = std::to_array<MicroKernel>({
      {"avx512_vnni", U8, I8, I32, 4, Feature::Avx512Vnni},
      {"avx_vnni", U8, I8, I32, 4, Feature::AvxVnni},
      {"arm_dot", I8, I8, I32, 4, Feature::ArmDot},
      {"pmaddwd", I16, I8, I32, 2, Feature::Pmaddwd, 2},
      {"avx512_bf16", BF16, BF16, F32, 2, Feature::Avx512Bf16},
  });
  return kTable;
}

const MicroKernel* fastest_micro_kernel(Features cpu, DType right, DType sums) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (runs_on(kernel, cpu) && kernel.right == right && kernel.sums == sums) return &kernel;
  }
  return nullptr;
}

MicroKernel micro_kernel_for(Features cpu, DType left, DType right, DType sums, int depth) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (runs_on(kernel, cpu) && kernel.left == left && kernel.right == right &&
        kernel.sums == sums && depth % kernel.terms == 0)
      return kernel;
  }
  return {"widening", left, right, sums};
}

}  // namespace headrace
