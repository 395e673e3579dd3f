#include "passes/complex/pairs.h"

namespace headrace::passes {
namespace {

DType part_dtype(DType dtype) { return ir::result_of(ir::Fn::Real, dtype); }

void run_on_pairs(Routine::Inputs inputs, Routine::Outputs outputs, Workers& workers,
                  const Routine& routine, const ComplexFlags& complex_inputs,
                  const ComplexFlags& complex_outputs) {
  std::vector<Tensor> taken;
  taken.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    taken.push_back(complex_inputs[i] ? unpaired(inputs[i]) : inputs[i]);
  // The outputs of a routine that allocates them may arrive undefined.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (complex_outputs[i] && outputs[i].defined()) outputs[i] = unpaired(outputs[i]);
  }
  routine.run(taken, outputs, workers);
  for (Tensor& output : outputs) {
    if (is_complex(output.dtype())) output = paired(output);
  }
}

}  // namespace

ir::Type paired(ir::Type type) {
  if (!is_complex(type.dtype)) return type;
  type.shape.push_back(2);
  return {part_dtype(type.dtype), std::move(type.shape)};
}

Tensor paired(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  return Tensor::borrow(part_dtype(tensor.dtype()), std::move(shape), tensor.raw(), tensor.owner());
}

Tensor unpaired(const Tensor& pairs) {
  HR_ASSERT(pairs.rank() > 0 && pairs.dim(-1) == 2);
  return Tensor::borrow(ir::result_of(ir::Fn::Complex, pairs.dtype()),
                        Shape(pairs.shape().begin(), pairs.shape().end() - 1), pairs.raw(),
                        pairs.owner());
}

Routine on_pairs(const Routine& routine, ComplexFlags inputs, ComplexFlags outputs) {
  return {routine.name(), run_on_pairs, routine, std::move(inputs), std::move(outputs)};
}

}  // namespace headrace::passes
