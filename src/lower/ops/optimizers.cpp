// The fused optimiser steps. Each formula gives up to four ops: on reference or resource variables,
// and on whole variables or on the rows that a sparse gradient names.

#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// The operands of one step.
struct Step {
  const Op* op;
  Values slots;  ///< The variable, and then the optimiser's state for it.
  Value gradient;
  Values scalars;  ///< The other inputs, in order.

  bool flag(std::string_view name, bool otherwise = false) const {
    return op->attr_bool(name, otherwise);
  }
};

/// The first N of `values`, for a structured binding.
template <size_t N>
std::array<Value, N> first(const Values& values) {
  require(values.size() >= N, "the op has too few inputs");
  std::array<Value, N> result;
  for (size_t i = 0; i < N; ++i) result[i] = values[i];
  return result;
}

/// Moves `average` toward `latest`, keeping the share `decay` of it.
Value decayed(Value average, Value latest, Value decay) {
  return average + (latest - average) * (1 - decay);
}

/// Moves `x` toward zero by `amount`, and no further.
Value shrunk(Value x, Value amount) { return sign(x) * maximum(abs(x) - maximum(amount, 0), 0); }

// Each formula gives the new slots.

Values gradient_descent(const Step& s) {
  return {s.slots[0] - s.gradient * first<1>(s.scalars)[0]};
}

Value proximal(Value var, Value gradient, Value rate, Value l1, Value l2) {
  return shrunk(var - gradient * rate, rate * l1) / (1 + l2 * rate);
}

Values proximal_gradient_descent(const Step& s) {
  const auto [rate, l1, l2] = first<3>(s.scalars);
  return {proximal(s.slots[0], s.gradient, rate, l1, l2)};
}

Values proximal_adagrad(const Step& s) {
  const auto [rate, l1, l2] = first<3>(s.scalars);
  const Value squares = s.slots[1] + square(s.gradient);
  return {proximal(s.slots[0], s.gradient, rate / sqrt(squares), l1, l2), squares};
}

Values momentum(const Step& s) {
  const auto [rate, keep] = first<2>(s.scalars);
  const Value velocity = s.slots[1] * keep + s.gradient;
  const Value direction = s.flag("use_nesterov") ? s.gradient + velocity * keep : velocity;
  return {s.slots[0] - direction * rate, velocity};
}

Values keras_momentum(const Step& s) {
  const auto [rate, keep] = first<2>(s.scalars);
  const Value velocity = s.slots[1] * keep - s.gradient * rate;
  const Value change = s.flag("use_nesterov") ? velocity * keep - s.gradient * rate : velocity;
  return {s.slots[0] + change, velocity};
}

// The second version has an epsilon.
Values adagrad(const Step& s) {
  const Value rate = first<1>(s.scalars)[0];
  const Value squares = s.flag("update_slots", true) ? s.slots[1] + square(s.gradient) : s.slots[1];
  const Value root = s.scalars.size() > 1 ? sqrt(squares) + s.scalars[1] : sqrt(squares);
  return {s.slots[0] - s.gradient * rate / root, squares};
}

Values adagrad_da(const Step& s) {
  const auto [rate, l1, l2, step_number] = first<4>(s.scalars);
  const Value steps = cast(step_number, rate.dtype());
  const Value total = s.slots[1] + s.gradient;
  const Value squares = s.slots[2] + square(s.gradient);
  return {-rate * shrunk(total, steps * l1) / (l2 * steps * rate + sqrt(squares)), total, squares};
}

Values adadelta(const Step& s) {
  const auto [rate, rho, epsilon] = first<3>(s.scalars);
  const Value squares = decayed(s.slots[1], square(s.gradient), rho);
  const Value change = sqrt(s.slots[2] + epsilon) / sqrt(squares + epsilon) * s.gradient;
  return {s.slots[0] - change * rate, squares, decayed(s.slots[2], square(change), rho)};
}

// With a fourth slot, the step divides by the greatest second moment so far (AMSGrad).
Values adam(const Step& s) {
  const auto [beta1_power, beta2_power, rate, beta1, beta2, epsilon] = first<6>(s.scalars);
  const Value m = decayed(s.slots[1], s.gradient, beta1);
  Values slots = {{}, m, decayed(s.slots[2], square(s.gradient), beta2)};
  if (s.slots.size() > 3) slots.push_back(maximum(s.slots[3], slots[2]));
  const Value direction = s.flag("use_nesterov") ? s.gradient * (1 - beta1) + beta1 * m : m;
  const Value corrected_rate = rate * sqrt(1 - beta2_power) / (1 - beta1_power);
  slots[0] = s.slots[0] - direction * corrected_rate / (sqrt(slots.back()) + epsilon);
  return slots;
}

Values ada_max(const Step& s) {
  const auto [beta1_power, rate, beta1, beta2, epsilon] = first<5>(s.scalars);
  const Value m = decayed(s.slots[1], s.gradient, beta1);
  const Value v = maximum(beta2 * s.slots[2], abs(s.gradient));
  return {s.slots[0] - rate / (1 - beta1_power) * (m / (v + epsilon)), m, v};
}

Values rms_prop(const Step& s) {
  const auto [rate, rho, keep, epsilon] = first<4>(s.scalars);
  const Value squares = decayed(s.slots[1], square(s.gradient), rho);
  const Value velocity = s.slots[2] * keep + s.gradient * rate / sqrt(squares + epsilon);
  return {s.slots[0] - velocity, squares, velocity};
}

Values centered_rms_prop(const Step& s) {
  const auto [rate, rho, keep, epsilon] = first<4>(s.scalars);
  const Value centre = decayed(s.slots[1], s.gradient, rho);
  const Value squares = decayed(s.slots[2], square(s.gradient), rho);
  const Value velocity =
      s.slots[3] * keep + s.gradient * rate / sqrt(squares - square(centre) + epsilon);
  return {s.slots[0] - velocity, centre, squares, velocity};
}

// The second version has a shrinkage before the power.
Values ftrl(const Step& s) {
  const auto [rate, l1, l2, fourth] = first<4>(s.scalars);
  const auto [var, old_squares, old_linear] = first<3>(s.slots);
  const Value exponent = -s.scalars.back();
  const Value gradient = s.scalars.size() > 4 ? s.gradient + 2 * fourth * var : s.gradient;
  const Value squares = old_squares + square(s.gradient);
  const Value grown = pow(squares, exponent);
  const Value growth = (grown - pow(old_squares, exponent)) * var;
  const bool scaled = s.flag("multiply_linear_by_lr");
  const Value linear = old_linear + (scaled ? gradient * rate - growth : gradient - growth / rate);
  const Value threshold = scaled ? l1 * rate : l1;
  const Value curvature = scaled ? grown + 2 * l2 * rate : grown / rate + 2 * l2;
  return {select(abs(linear) > threshold, (threshold * sign(linear) - linear) / curvature, 0),
          squares, linear};
}

Values add_sign(const Step& s) {
  const auto [rate, alpha, sign_decay, beta] = first<4>(s.scalars);
  const Value m = decayed(s.slots[1], s.gradient, beta);
  return {s.slots[0] - rate * (alpha + sign_decay * sign(s.gradient) * sign(m)) * s.gradient, m};
}

Values power_sign(const Step& s) {
  const auto [rate, log_base, sign_decay, beta] = first<4>(s.scalars);
  const Value m = decayed(s.slots[1], s.gradient, beta);
  const Value gain = exp(log_base * sign_decay * sign(s.gradient) * sign(m));
  return {s.slots[0] - rate * gain * s.gradient, m};
}

struct Optimizer {
  std::string_view name;
  Values (*formula)(const Step&);
  int slots;
  int gradient;  ///< Which input it is. The indices of a sparse gradient follow it.
  bool has_sparse = true;
  bool has_reference = true;
};

constexpr auto kOptimizers = std::to_array<Optimizer>({
    {"AdaMax", ada_max, 3, 8, false},
    {"Adadelta", adadelta, 3, 6},
    {"Adagrad", adagrad, 2, 3},
    {"AdagradDA", adagrad_da, 3, 3},
    {"AdagradV2", adagrad, 2, 4},
    {"Adam", adam, 3, 9, false},
    {"AdamWithAmsgrad", adam, 4, 10, false, false},
    {"AddSign", add_sign, 2, 6, false},
    {"CenteredRMSProp", centered_rms_prop, 4, 8},
    {"Ftrl", ftrl, 3, 3},
    {"FtrlV2", ftrl, 3, 3},
    {"GradientDescent", gradient_descent, 1, 2, false},
    {"KerasMomentum", keras_momentum, 2, 3, true, false},
    {"Momentum", momentum, 2, 3},
    {"PowerSign", power_sign, 2, 6, false},
    {"ProximalAdagrad", proximal_adagrad, 2, 5},
    {"ProximalGradientDescent", proximal_gradient_descent, 1, 4},
    {"RMSProp", rms_prop, 3, 7},
});

Values apply_dense(const Optimizer& optimizer, Step step) {
  const DType dtype = step.slots[0].dtype();
  step.gradient = widen(of_shape(step.gradient, step.slots[0].extents(), "the gradient"));
  for (Value& slot : step.slots) slot = widen(slot);
  for (Value& scalar : step.scalars) scalar = widen(scalar);
  Values slots = optimizer.formula(step);
  for (Value& slot : slots) slot = cast(slot, dtype);
  return slots;
}

/// Steps the rows that `indices` name. Those that are not negative must be distinct.
Values apply_to_rows(const Optimizer& optimizer, const Step& step, Value indices) {
  Step on_rows = step;
  for (Value& slot : on_rows.slots) slot = gather(slot, indices, 0);
  Values slots = apply_dense(optimizer, on_rows);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i] = scatter(step.slots[i], indices, slots[i], Fn::None);
  }
  return slots;
}

/// Steps each row once for each time that it is named. Round r takes each row's r-th mention.
Values apply_in_rounds(const Optimizer& optimizer, const Step& step, Value indices, Value rounds) {
  Values state = step.slots;
  state.push_back(zero_of(rounds));
  Values invariants = {step.gradient, indices, rounds};
  invariants.insert(invariants.end(), step.scalars.begin(), step.scalars.end());

  const auto body = std::make_shared<ir::Graph>();
  body->set_origin(indices.graph().origin());
  const auto as_params = [&](Values values) {
    for (Value& value : values) value = body->add_param(value.type());
    return values;
  };
  Values slots = as_params(step.slots);
  const Value round = body->add_param(state.back().type());
  const Values fixed = as_params(invariants);
  const auto [gradient, all_indices, round_of] = first<3>(fixed);
  slots = apply_to_rows(optimizer, {step.op, slots, gradient, {fixed.begin() + 3, fixed.end()}},
                        select(round_of == round, all_indices, -1));
  body->add_result(round < reduce_all(Fn::Max, round_of));
  for (Value slot : slots) body->add_result(slot);
  body->add_result(round + 1);

  state = while_loop(constant(indices.graph(), Tensor::scalar(true)), state, invariants, body);
  state.pop_back();
  return state;
}

Values apply_sparse(const Optimizer& optimizer, const Step& step, Value indices) {
  const Value var = of_rank_at_least(step.slots[0], 1, "the variable");
  check_indices(of_rank(indices, 1, "the indices"), var.dim(0));
  if (are_known_distinct(indices)) return apply_to_rows(optimizer, step, indices);
  const Value rounds = find_repeats(indices).earlier;
  const bool repeats = to_ints(step.op->constant(reduce_all(Fn::Or, rounds > 0)))[0] != 0;
  return repeats ? apply_in_rounds(optimizer, step, indices, rounds)
                 : apply_to_rows(optimizer, step, indices);
}

Value apply(const Op& op, const Optimizer& optimizer, bool sparse) {
  Step step{&op, {}, op[optimizer.gradient], {}};
  for (int i = 0; i < optimizer.slots; ++i) {
    step.slots.push_back(op.read_variable(i));
    require(step.slots[i].type() == step.slots[0].type(),
            "the variable is {}{}, but its optimiser's state is {}{}", step.slots[0].dtype(),
            step.slots[0].shape(), step.slots[i].dtype(), step.slots[i].shape());
  }
  for (int i = optimizer.slots; i < op.num_inputs(); ++i) {
    if (i == optimizer.gradient || (sparse && i == optimizer.gradient + 1)) continue;
    step.scalars.push_back(as_scalar(op[i], "a hyperparameter"));
  }
  const Values slots = sparse ? apply_sparse(optimizer, step, op[optimizer.gradient + 1])
                              : apply_dense(optimizer, step);
  for (int i = 0; i < optimizer.slots; ++i) op.write_variable(i, slots[i]);
  return slots[0];
}

void add_optimizer(OpTable& table, const Optimizer& optimizer, bool sparse) {
  const std::string name = (sparse ? "SparseApply" : "Apply") + std::string(optimizer.name);
  const Shape slots = axis_range(0, optimizer.slots);
  const std::vector<int> written(slots.begin(), slots.end());
  table.add("Resource" + name, [=](const Op& op) { apply(op, optimizer, sparse); }).writes(written);
  if (!optimizer.has_reference) return;
  table.add(name, [=](const Op& op) { return apply(op, optimizer, sparse); }).writes(written);
}

}  // namespace

void add_optimizers(OpTable& table) {
  for (const Optimizer& optimizer : kOptimizers) {
    add_optimizer(table, optimizer, false);
    if (optimizer.has_sparse) add_optimizer(table, optimizer, true);
  }
}

}  // namespace headrace::lower
