// The ops that TensorFlow's graph optimiser writes, which reach files when an optimised graph is
// saved. Each is taken apart again.

#include <numbers>

#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

/// The result of another op's rule on this node's first inputs and its attributes.
Value as_op(const Op& op, std::string_view name) { return op_table().find(name)->rule(op).at(0); }

Value activated(const Op& op, const std::string& name, Value x) {
  if (name == "Relu") return maximum(x, 0);
  if (name == "Relu6") return clamp(x, 0, 6);
  if (name == "Elu") return select(x < 0, map(Fn::Expm1, {x}), x);
  if (name == "LeakyRelu") return select(x > 0, x, x * op.attr_float("leakyrelu_alpha", 0.2F));
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Tanh") return tanh(x);
  if (name == "GeluExact") return 0.5 * x * map(Fn::Erfc, {x * (-std::numbers::sqrt2 / 2)});
  if (name == "GeluApproximate") {
    const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return 0.5 * x * (1 + tanh(slope * (x + 0.044715 * x * x * x)));
  }
  fail(ErrorCode::Unimplemented, "the fused op \"{}\" is not supported", name);
}

/// Applies the node's fused_ops to `product`, whose channels are last.
Value with_epilogue(const Op& op, Value product) {
  const formats::AttrValue* steps = op.find_attr("fused_ops");
  require(steps != nullptr && !steps->strings.empty(), "fused_ops is empty");
  int next_input = 2;
  const auto next_vector = [&] {
    return widen(of_shape(op[next_input++], {product.dim(-1)}, "each fused argument"));
  };
  Value x = widen(product);
  for (const std::string& step : steps->strings) {
    if (step == "BiasAdd") {
      x = x + next_vector();
    } else if (step == "FusedBatchNorm") {
      const Value scale = next_vector();
      const Value offset = next_vector();
      const Value centre = next_vector();
      const Value factor = scale / sqrt(next_vector() + op.attr_float("epsilon", 1e-4F));
      x = x * factor + (offset - centre * factor);
    } else {
      x = activated(op, step, x);
    }
  }
  return cast(x, product.dtype());
}

Value fused_convolution(const Op& op, std::string_view name) {
  require(is_float(op[0].dtype()), "a fused convolution of {} is not supported", op[0].dtype());
  require(op.attr_string("filter_format", "HWIO") == "HWIO", "filter_format must be HWIO");
  const Layout layout(op, 2);
  return layout.from_channels_last(
      with_epilogue(op, layout.to_channels_last(as_op(op, name), "the product")));
}

}  // namespace

void add_fused(OpTable& table) {
  table.add("_FusedConv2D", [](const Op& op) { return fused_convolution(op, "Conv2D"); });
  table.add("_FusedMatMul", [](const Op& op) { return with_epilogue(op, as_op(op, "MatMul")); });
}

}  // namespace headrace::lower
