// The fused LSTM and GRU cells, and their gradients.

#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

Value transposed(Value matrix) { return transpose(matrix, {1, 0}); }

// An LSTM's activations, in the order of the ops' outputs.
enum Activation : uint8_t {
  kInputGate,
  kCell,
  kForgetGate,
  kOutputGate,
  kCandidate,
  kSquashedCell,
  kHidden,
  kActivations,
};

struct LstmOptions {
  float forget_bias;
  float cell_clip;
  bool peephole;
  // Where these gates lie in the weights, after the input gate and before the output gate.
  int candidate_block;
  int forget_block;
};

LstmOptions options_of(const Op& op) {
  const bool peephole = op.attr_bool("use_peephole", false);
  if (op.node().op.ends_with("V2")) return {0, op.attr_float("cell_clip", 0), peephole, 2, 1};
  return {op.attr_float("forget_bias", 1), op.attr_float("cell_clip", 3), peephole, 1, 2};
}

// The eight inputs that every LSTM op takes. `x` may have a leading axis of time.
struct LstmInputs {
  Value x;
  Value cell;
  Value hidden;
  Value weights;
  Values peepholes;  // Of the input, forget and output gates.
  Value bias;
  int64_t batch;
  int64_t width;
  int64_t units;

  LstmInputs(const Op& op, int first, int rank)
      : x(of_rank(op[first], rank, "x")),
        cell(of_rank(op[first + 1], 2, "cs_prev")),
        hidden(of_shape(op[first + 2], cell.shape(), "h_prev")),
        weights(op[first + 3]),
        peepholes(op.inputs(first + 4, first + 7)),
        bias(op[first + 7]),
        batch(x.dim(-2)),
        width(x.dim(-1)),
        units(cell.dim(1)) {
    of_shape(cell, {batch, units}, "cs_prev");
    of_shape(weights, {width + units, 4 * units}, "w");
    of_shape(bias, {4 * units}, "b");
    for (Value peephole : peepholes) of_shape(peephole, {units}, "a peephole's weights");
  }
  Value input_weights() const { return slice_axis(weights, 0, 0, width); }
  Value recurrent_weights() const { return slice_axis(weights, 0, width, units); }
};

Values lstm_step(Value gates, Value previous, const Values& peepholes, const LstmOptions& options) {
  const int64_t units = previous.dim(1);
  const auto block = [&](int number) { return slice_axis(gates, 1, number * units, units); };
  const auto gate = [&](Value sum, Value cell, int peephole) {
    return sigmoid(options.peephole ? sum + cell * peepholes[peephole] : sum);
  };
  const Value input = gate(block(0), previous, 0);
  const Value forget = gate(block(options.forget_block) + options.forget_bias, previous, 1);
  const Value candidate = tanh(block(options.candidate_block));
  Value cell = input * candidate + forget * previous;
  if (options.cell_clip > 0) cell = clamp(cell, -options.cell_clip, options.cell_clip);
  const Value output = gate(block(3), cell, 2);
  return {input, cell, forget, output, candidate, tanh(cell), output * tanh(cell)};
}

struct StepGradient {
  Value previous_cell;
  Value gates;
};

StepGradient lstm_step_gradient(const Values& step, Value previous, const Values& peepholes,
                                Value cell_gradient, Value hidden_gradient,
                                const LstmOptions& options) {
  const auto slope = [&](Activation gate) { return step[gate] * (1 - step[gate]); };
  const auto tanh_slope = [&](Activation y) { return 1 - step[y] * step[y]; };
  const Value output = slope(kOutputGate) * hidden_gradient * step[kSquashedCell];
  Value cell = tanh_slope(kSquashedCell) * hidden_gradient * step[kOutputGate] + cell_gradient;
  if (options.peephole) cell = cell + output * peepholes[2];
  const Value input = slope(kInputGate) * cell * step[kCandidate];
  const Value forget = slope(kForgetGate) * cell * previous;
  Values blocks = {input, {}, {}, output};
  blocks[options.candidate_block] = tanh_slope(kCandidate) * cell * step[kInputGate];
  blocks[options.forget_block] = forget;
  Value before = cell * step[kForgetGate];
  if (options.peephole) before = before + input * peepholes[0] + forget * peepholes[1];
  return {before, ir::concat(blocks, 1)};
}

// Each operand has a row for each example and step.
Values peephole_gradients(Value gates, Value previous, Value cell, const LstmOptions& options) {
  const int64_t units = cell.dim(1);
  const auto gradient = [&](int block, Value seen) {
    if (!options.peephole) return ir::zeros(gates.graph(), {gates.dtype(), {units}});
    return reduce(Fn::Add, slice_axis(gates, 1, block * units, units) * seen, {0});
  };
  return {gradient(0, previous), gradient(options.forget_block, previous), gradient(3, cell)};
}

Values lstm_cell(const Op& op) {
  const LstmInputs in(op, 0, 2);
  const Value gates = dot(ir::concat({in.x, in.hidden}, 1), in.weights) + in.bias;
  return lstm_step(gates, in.cell, in.peepholes, options_of(op));
}

Values lstm_cell_gradient(const Op& op) {
  const LstmInputs in(op, 0, 2);
  for (Value x : op.inputs(8, 16)) of_shape(x, in.cell.shape(), "an activation or its gradient");
  const Values step = op.inputs(8, 14);
  const LstmOptions options = options_of(op);
  const auto [cell, gates] =
      lstm_step_gradient(step, in.cell, in.peepholes, op[14], op[15], options);
  const Values peepholes = peephole_gradients(gates, in.cell, step[kCell], options);
  return {cell, gates, peepholes[0], peepholes[1], peepholes[2]};
}

// Replaces `state` by body(t, state, invariants) for each t below input 0, and gives the last.
Values for_each_step(const Op& op, int64_t steps, Values state, Values invariants,
                     const std::function<Values(Value, const Values&, const Values&)>& body) {
  const Value limit = cast(as_scalar(op[0], "seq_len_max"), DType::I64);
  ir::check(limit <= steps, "seq_len_max is past the end of x");
  if (steps == 0) return state;
  const std::optional<Tensor> known = op.if_known(limit);
  const auto graph = std::make_shared<ir::Graph>();
  graph->set_origin(op.graph().origin());
  const auto parameters = [&](const Values& values) {
    Values result;
    for (Value value : values) result.push_back(graph->add_param(value.type()));
    return result;
  };
  const Value t = graph->add_param(limit.type());
  const Values inner_state = parameters(state);
  const Values inner_invariants = parameters(invariants);
  graph->add_result(t + 1 < graph->add_param(limit.type()));
  graph->add_result(t + 1);
  for (Value next : body(t, inner_state, inner_invariants)) graph->add_result(next);

  state.insert(state.begin(), full_like(limit, 0));
  invariants.push_back(minimum(limit, steps));
  const int64_t trips = known ? std::clamp<int64_t>(to_ints(*known)[0], 0, steps) : -1;
  const Values last = ir::while_loop(limit > 0, state, invariants, graph, trips);
  return {last.begin() + 1, last.end()};
}

Value at_step(Value sequence, Value t) { return squeeze(dynamic_slice(sequence, 0, t, 1), 0); }

Value with_step(Value sequence, Value t, Value value) {
  return dynamic_update(sequence, expand_dims(value, 0), 0, t);
}

// Merges the axes of time and batch.
Value rows_of(Value sequence) {
  return reshape(sequence, {sequence.dim(0) * sequence.dim(1), sequence.dim(2)});
}

Values block_lstm(const Op& op) {
  const LstmInputs in(op, 1, 3);
  const LstmOptions options = options_of(op);
  const int64_t steps = in.x.dim(0);
  const Value blank = ir::zeros(op.graph(), {in.x.dtype(), {steps, in.batch, in.units}});
  std::vector<int> recorded;
  Values state = {in.cell, in.hidden};
  for (int output = 0; output < kActivations; ++output) {
    if (!op.is_used(output)) continue;
    recorded.push_back(output);
    state.push_back(blank);
  }
  // The inputs' share of the gates is one large product, outside the loop.
  Values invariants = in.peepholes;
  invariants.push_back(
      reshape(dot(rows_of(in.x), in.input_weights()) + in.bias, {steps, in.batch, 4 * in.units}));
  invariants.push_back(in.recurrent_weights());
  state = for_each_step(op, steps, state, invariants,
                        [&](Value t, const Values& now, const Values& fixed) {
                          const Value gates = at_step(fixed[3], t) + dot(now[1], fixed[4]);
                          const Values step = lstm_step(gates, now[0], fixed, options);
                          Values next = {step[kCell], step[kHidden]};
                          for (int output : recorded) {
                            next.push_back(with_step(now[next.size()], t, step[output]));
                          }
                          return next;
                        });
  Values results(kActivations, blank);
  for (size_t i = 0; i < recorded.size(); ++i) results[recorded[i]] = state[2 + i];
  return results;
}

Values block_lstm_gradient(const Op& op) {
  const LstmInputs in(op, 1, 3);
  const LstmOptions options = options_of(op);
  const int64_t steps = in.x.dim(0);
  const Values sequences = op.inputs(9, 18);  // The activations, then the gradients of cs and h.
  for (Value x : sequences) {
    of_shape(x, {steps, in.batch, in.units}, "an activation or its gradient");
  }
  const auto delayed = [&](Value first, Value sequence) {
    return slice_axis(ir::concat({expand_dims(first, 0), sequence}, 0), 0, 0, steps);
  };
  const Value cells_before = delayed(in.cell, sequences[kCell]);
  const Value last_step = cast(as_scalar(op[0], "seq_len_max"), DType::I64) - 1;
  Values invariants = in.peepholes;
  invariants.insert(invariants.end(),
                    {transposed(in.recurrent_weights()), last_step, cells_before});
  invariants.insert(invariants.end(), sequences.begin(), sequences.end());

  const auto backwards = [&](Value count, const Values& now, const Values& fixed) -> Values {
    const Value t = fixed[4] - count;
    Values step;
    for (size_t i = 6; i < fixed.size(); ++i) step.push_back(at_step(fixed[i], t));
    const auto [cell, gates] =
        lstm_step_gradient(step, at_step(fixed[5], t), fixed, now[0] + step[kActivations],
                           now[1] + step[kActivations + 1], options);
    return {cell, dot(gates, fixed[3]), with_step(now[2], t, gates)};
  };
  const Value none = full_like(in.cell, 0);
  const Value blank = ir::zeros(op.graph(), {in.x.dtype(), {steps, in.batch, 4 * in.units}});
  const Values state = for_each_step(op, steps, {none, none, blank}, invariants, backwards);

  // Steps past the limit may hold anything, NaN included.
  const Value ran = ir::iota(op.graph(), DType::I64, {steps, 1, 1}) <= last_step;
  const auto rows = [&](Value sequence) { return rows_of(select(ran, sequence, 0)); };
  const Value gates = rows_of(state[2]);
  const Value seen = rows(ir::concat({in.x, delayed(in.hidden, sequences[kHidden])}, 2));
  const Values peepholes =
      peephole_gradients(gates, rows(cells_before), rows(sequences[kCell]), options);
  return {reshape(dot(gates, transposed(in.input_weights())), in.x.shape()),
          state[0],
          state[1],
          dot(transposed(seen), gates),
          peepholes[0],
          peepholes[1],
          peepholes[2],
          reduce(Fn::Add, gates, {0})};
}

void check_gru_shapes(const Op& op) {
  const int64_t width = of_rank(op[0], 2, "x").dim(1);
  const int64_t units = of_rank(op[1], 2, "h_prev").dim(1);
  of_shape(op[1], {op[0].dim(0), units}, "h_prev");
  of_shape(op[2], {width + units, 2 * units}, "w_ru");
  of_shape(op[3], {width + units, units}, "w_c");
  of_shape(op[4], {2 * units}, "b_ru");
  of_shape(op[5], {units}, "b_c");
}

Values gru_cell(const Op& op) {
  check_gru_shapes(op);
  const Value x = op[0];
  const Value previous = op[1];
  const int64_t units = previous.dim(1);
  const Value gates = sigmoid(dot(ir::concat({x, previous}, 1), op[2]) + op[4]);
  const Value reset = slice_axis(gates, 1, 0, units);
  const Value update = slice_axis(gates, 1, units, units);
  const Value candidate = tanh(dot(ir::concat({x, previous * reset}, 1), op[3]) + op[5]);
  return {reset, update, candidate, update * (previous - candidate) + candidate};
}

Values gru_cell_gradient(const Op& op) {
  check_gru_shapes(op);
  const Value previous = op[1];
  for (Value x : op.inputs(6, 10)) of_shape(x, previous.shape(), "an activation or its gradient");
  const Value reset = op[6];
  const Value update = op[7];
  const Value candidate = op[8];
  const Value gradient = op[9];
  const int64_t width = op[0].dim(1);
  const auto of_input = [&](Value both) { return slice_axis(both, 1, 0, width); };
  const auto of_state = [&](Value both) { return slice_axis(both, 1, width, previous.dim(1)); };

  const Value candidate_sum = gradient * (1 - update) * (1 - candidate * candidate);
  const Value through_candidate = dot(candidate_sum, transposed(op[3]));
  const Value gate_sums = ir::concat({of_state(through_candidate) * previous * reset * (1 - reset),
                                      gradient * (previous - candidate) * update * (1 - update)},
                                     1);
  const Value through_gates = dot(gate_sums, transposed(op[2]));
  return {of_input(through_gates) + of_input(through_candidate),
          of_state(through_gates) + of_state(through_candidate) * reset + gradient * update,
          candidate_sum, gate_sums};
}

}  // namespace

void add_recurrent(OpTable& table) {
  const std::vector<OutputDef> activations = {{"i"}, {"cs"}, {"f"}, {"o"}, {"ci"}, {"co"}, {"h"}};
  table.add("LSTMBlockCell", lstm_cell).outputs(activations);
  table.add("LSTMBlockCellGrad", lstm_cell_gradient)
      .outputs({{"cs_prev_grad"}, {"dicfo"}, {"wci_grad"}, {"wcf_grad"}, {"wco_grad"}});
  for (const std::string version : {"", "V2"}) {
    table.add("BlockLSTM" + version, block_lstm).outputs(activations);
    table.add("BlockLSTMGrad" + version, block_lstm_gradient)
        .outputs({{"x_grad"},
                  {"cs_prev_grad"},
                  {"h_prev_grad"},
                  {"w_grad"},
                  {"wci_grad"},
                  {"wcf_grad"},
                  {"wco_grad"},
                  {"b_grad"}});
  }
  table.add("GRUBlockCell", gru_cell).outputs({{"r"}, {"u"}, {"c"}, {"h"}});
  table.add("GRUBlockCellGrad", gru_cell_gradient)
      .outputs({{"d_x"}, {"d_h_prev"}, {"d_c_bar"}, {"d_r_bar_u_bar"}});
}

}  // namespace headrace::lower
