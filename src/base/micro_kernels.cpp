#include "base/micro_kernels.h"

#include <array>

namespace headrace {
namespace {

bool runs_on(const MicroKernel& kernel, Features cpu, bool has_headroom) {
  return (!kernel.instruction || cpu.has(*kernel.instruction)) &&
         (has_headroom || !kernel.needs_headroom);
}

}  // namespace

std::span<const MicroKernel> micro_kernels() {
  using enum DType;
  static constexpr auto kTable = std::to_array<MicroKernel>({
      {"avx512_vnni", U8, I8, I32, 4, Feature::Avx512Vnni},
      {"avx_vnni", U8, I8, I32, 4, Feature::AvxVnni},
      {"arm_dot", I8, I8, I32, 4, Feature::ArmDot},
      {"pmaddubsw", U8, I8, I32, 4, Feature::Pmaddubsw, 6, 2, true},
      {"pmaddwd", I16, I8, I32, 2, Feature::Pmaddwd, 2},
      {"avx512_bf16", BF16, BF16, F32, 2, Feature::Avx512Bf16},
  });
  return kTable;
}

const MicroKernel* fastest_micro_kernel(Features cpu, DType right, DType sums, bool has_headroom) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (runs_on(kernel, cpu, has_headroom) && kernel.right == right && kernel.sums == sums)
      return &kernel;
  }
  return nullptr;
}

MicroKernel micro_kernel_for(Features cpu, DType left, DType right, DType sums, int depth,
                             bool has_headroom) {
  for (const MicroKernel& kernel : micro_kernels()) {
    if (runs_on(kernel, cpu, has_headroom) && kernel.left == left && kernel.right == right &&
        kernel.sums == sums && depth % kernel.terms_at_once() == 0)
      return kernel;
  }
  return {"widening", left, right, sums};
}

}  // namespace headrace
