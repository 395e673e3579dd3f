#include "harness.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "codegen/generate.h"
#include "codegen/loader.h"
#include "runtime/float_mode.h"

namespace headrace::codegen {

using tile::Expr;

std::vector<Isa> runnable_isas() {
  std::vector<Isa> isas = {Isa::Sse2, Isa::Sse41, Isa::Avx2, Isa::Avx512, Isa::Neon};
  std::erase_if(isas, [](Isa isa) { return !can_run(isa); });
  return isas;
}

Code code_for(const tile::Kernel& kernel, Isa isa, bool settings_compiled_in) {
  const Fixed fixed = settings_compiled_in ? fix_all(kernel) : Fixed(kernel.settings.size());
  auto loaded = std::make_shared<LoadedCode>(generate_object(kernel, fixed, isa), kernel.name);
  return {loaded->entry(), loaded};
}

void run(const Code& code, const tile::Kernel& kernel, const std::vector<Tensor>& buffers) {
  std::vector<void*> table;
  table.reserve(buffers.size());
  for (const Tensor& buffer : buffers) table.push_back(buffer.raw());
  std::vector<int32_t> slots(table.size());
  std::iota(slots.begin(), slots.end(), 0);
  const std::shared_ptr<void> scratch =
      allocate_guarded(kernel.scratch_bytes.fixed(), Guard::After);
  const uint64_t mode = runtime::float_mode();
  runtime::set_float_mode(runtime::kComputeFloatMode);
  code.fn(table.data(), slots.data(), kernel.settings.fixed().data(), scratch.get(), 0,
          kernel.tasks.fixed());
  runtime::set_float_mode(mode);
}

Tensor guarded(const Tensor& tensor, Guard side) {
  const std::shared_ptr<void> memory = allocate_guarded(tensor.bytes(), side);
  if (tensor.bytes() > 0) std::memcpy(memory.get(), tensor.raw(), tensor.bytes());
  return Tensor::borrow(tensor.dtype(), tensor.shape(), memory.get(), memory);
}

std::vector<Tensor> map_lanes(Isa isa, int lanes, const std::vector<Tensor>& inputs,
                              const std::function<tile::Exprs(const tile::Exprs&)>& body) {
  tile::Builder b;
  const int64_t count = inputs.at(0).size();
  std::vector<Tensor> buffers;
  const Expr end = b.size(count);
  b.loop(b.index(0), end, b.index(lanes), [&](Expr i) {
    const Expr mask = b.lane_numbers(DType::I64, lanes) < end - i;
    tile::Exprs values;
    for (const Tensor& input : inputs) {
      buffers.push_back(guarded(input));
      values.push_back(b.load(b.add_buffer(input.dtype(), tile::Access::Read), i, lanes, mask));
    }
    values.push_back(i);
    for (Expr result : body(values)) {
      buffers.push_back(guarded(Tensor::zeros(result.dtype(), {count})));
      b.store(b.add_buffer(result.dtype(), tile::Access::Write), i, result, mask);
    }
  });
  const tile::Kernel kernel = b.finish("map", 1, 0);
  run(code_for(kernel, isa), kernel, buffers);
  return {buffers.begin() + std::ssize(inputs), buffers.end()};
}

double ulps(double value, long double exact, DType dtype) {
  const int digits = dtype == DType::F32 ? 24 : 53;
  const long double rounded =
      dtype == DType::F32 ? static_cast<float>(exact) : static_cast<double>(exact);
  if (std::isnan(value) || !std::isfinite(rounded) || exact == 0) {
    const bool same = value == rounded && std::signbit(value) == std::signbit(rounded);
    return same || (std::isnan(value) && std::isnan(rounded)) ? 0 : INFINITY;
  }
  // Results this close to the denormals may be flushed.
  if (value == 0 && std::fabs(exact) < std::ldexp(1.5L, dtype == DType::F32 ? -126 : -1022))
    return 0;
  return static_cast<double>(std::fabs(value - exact) /
                             std::ldexp(1.0L, std::ilogb(exact) + 1 - digits));
}

}  // namespace headrace::codegen
