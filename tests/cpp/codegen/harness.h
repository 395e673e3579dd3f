#pragma once

#include <functional>
#include <vector>

#include "base/memory.h"
#include "codegen/cache.h"
#include "headrace/tensor.h"
#include "tile/builder.h"

namespace headrace::codegen {

/// Every instruction set that this CPU runs.
std::vector<Isa> runnable_isas();

/// Code with all of the kernel's settings compiled in, or with none.
Code code_for(const tile::Kernel& kernel, Isa isa, bool settings_compiled_in = true);

/// Runs all tasks, in the float mode of the engine. Tensor i is buffer i.
void run(const Code& code, const tile::Kernel& kernel, const std::vector<Tensor>& buffers);

/// A copy of `tensor` that touches an inaccessible page.
Tensor guarded(const Tensor& tensor, Guard side = Guard::After);

/// The results of `body` at each position of `inputs`, which have one size. `body` gets the
/// position after the inputs' values. The last vector is masked, and every buffer is guarded.
std::vector<Tensor> map_lanes(Isa isa, int lanes, const std::vector<Tensor>& inputs,
                              const std::function<tile::Exprs(const tile::Exprs&)>& body);

/// The error of `value` in units of the last place of `exact`, for float32 or float64.
double ulps(double value, long double exact, DType dtype);

}  // namespace headrace::codegen
