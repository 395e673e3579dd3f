// Activations, biases, softmax and the cross-entropies, with their gradients.

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

constexpr double kSeluScale = 1.0507009873554804934193349852946;
constexpr double kSeluScaleTimesAlpha = 1.7580993408473768599402175208123;

void add_activation(OpTable& table, std::string_view name, Value (*f)(Value x)) {
  table.add(name, [f](const Op& op) { return cast(f(widen(op[0])), op[0].dtype()); });
}

/// `x` is the activation's input or its output, as the op defines.
void add_gradient(OpTable& table, std::string_view name, Value (*f)(Value dy, Value x)) {
  table.add(name, [f](const Op& op) {
    of_shape(op[0], op[1].extents(), "the gradient");
    return cast(f(widen(op[0]), widen(op[1])), op[0].dtype());
  });
}

Value expm1(Value x) { return map(Fn::Expm1, {x}); }

/// `leaked` where `x` is not positive is scaled by the op's alpha.
Value leak(const Op& op, Value x, Value leaked) {
  return select(x > 0, leaked, leaked * op.attr_float("alpha", 0.2F));
}

int channel_axis(const Op& op, Value x) {
  const std::string format = op.attr_string("data_format", "NHWC");
  require(format == "NHWC" || format == "NCHW", "data_format \"{}\" is not NHWC or NCHW", format);
  of_rank_at_least(x, 2, "the input");
  return format == "NCHW" ? 1 : x.rank() - 1;
}

Value bias_add(const Op& op) {
  const Value x = op[0];
  const int axis = channel_axis(op, x);
  return x + along_axis(of_shape(op[1], {x.extent(axis)}, "the bias"), axis, x.rank());
}

Value bias_add_grad(const Op& op) {
  Shape axes = axis_range(0, op[0].rank());
  std::erase(axes, channel_axis(op, op[0]));
  return sum(op[0], axes);
}

/// The steps of a softmax over the last axis.
struct Softmax {
  explicit Softmax(Value logits)
      : shifted(widen(logits) - reduce(Fn::Max, widen(logits), {-1}, true)),
        total(sum(exp(shifted), {-1}, true)) {}

  Value probabilities() const { return exp(shifted) * (1 / total); }
  Value logarithms() const { return shifted - log(total); }

  Value shifted;
  Value total;
};

Value logits_of(const Op& op) { return of_rank_at_least(op[0], 1, "the logits"); }

Values cross_entropy(const Op& op) {
  const Extents shape = broadcast_shapes(op[0].extents(), op[1].extents());
  const Softmax softmax(of_rank(broadcast_to(op[0], shape), 2, "the logits"));
  const Value labels = widen(op[1]);
  return {cast(sum(labels * -softmax.logarithms(), {1}), op[0].dtype()),
          cast(softmax.probabilities() - labels, op[0].dtype())};
}

Values sparse_cross_entropy(const Op& op) {
  const Value logits = of_rank(op[0], 2, "the logits");
  const Value labels = of_shape(op[1], {logits.extent(0)}, "the labels");
  const Extent& classes = logits.extent(1);
  require(classes > 0, "the logits of shape {} have no class", logits.extents());
  check_indices(labels, classes, "labels");
  const Softmax softmax(logits);
  const Value hit = expand_dims(labels, 1) == iota(op.graph(), labels.dtype(), {classes});
  const Value loss = squeeze(log(softmax.total), 1) - sum(select(hit, softmax.shifted, 0), {1});
  const Value probabilities = softmax.probabilities();
  return {cast(loss, logits.dtype()),
          cast(probabilities - cast(hit, probabilities.dtype()), logits.dtype())};
}

}  // namespace

void add_activations(OpTable& table) {
  add_activation(table, "Elu", [](Value x) { return select(x < 0, expm1(x), x); });
  add_activation(table, "Relu", [](Value x) { return maximum(x, 0); });
  add_activation(table, "Relu6", [](Value x) { return clamp(x, 0, 6); });
  add_activation(table, "Selu", [](Value x) {
    return select(x < 0, kSeluScaleTimesAlpha * expm1(x), kSeluScale * x);
  });
  add_activation(table, "Softplus",
                 [](Value x) { return maximum(x, 0) + map(Fn::Log1p, {exp(-abs(x))}); });
  add_activation(table, "Softsign", [](Value x) { return x / (abs(x) + 1); });
  table.add("LeakyRelu", [](const Op& op) { return leak(op, op[0], op[0]); });

  add_gradient(table, "EluGrad", [](Value dy, Value y) { return select(y < 0, (y + 1) * dy, dy); });
  add_gradient(table, "Relu6Grad",
               [](Value dy, Value x) { return dy * cast(x > 0 && x < 6, dy.dtype()); });
  add_gradient(table, "ReluGrad", [](Value dy, Value x) { return dy * cast(x > 0, dy.dtype()); });
  add_gradient(table, "SeluGrad", [](Value dy, Value y) {
    return dy * select(y < 0, y + kSeluScaleTimesAlpha, kSeluScale);
  });
  add_gradient(table, "SoftplusGrad", [](Value dy, Value x) { return dy / (exp(-x) + 1); });
  add_gradient(table, "SoftsignGrad", [](Value dy, Value x) { return dy / square(abs(x) + 1); });
  table.add("LeakyReluGrad", [](const Op& op) {
    return leak(op, op[1], of_shape(op[0], op[1].extents(), "the gradient"));
  });

  table.add("BiasAdd", bias_add);
  table.add("BiasAddGrad", bias_add_grad);
  table.add("BiasAddV1", bias_add);

  table.add("LogSoftmax",
            [](const Op& op) { return cast(Softmax(logits_of(op)).logarithms(), op[0].dtype()); });
  table.add("Softmax", [](const Op& op) {
    return cast(Softmax(logits_of(op)).probabilities(), op[0].dtype());
  });
  table.add("SoftmaxCrossEntropyWithLogits", cross_entropy).outputs({{"loss"}, {"backprop"}});
  table.add("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy)
      .outputs({{"loss"}, {"backprop"}});
}

}  // namespace headrace::lower
