// What a node is, and what it is joined to.

#include <algorithm>

#include "c/graph/graph.h"

using namespace headrace;
using namespace headrace::c;

namespace {

template <class T>
int copy_out(const std::vector<T>& all, T* out, int room) {
  std::copy_n(all.begin(), std::clamp<int64_t>(room, 0, std::ssize(all)), out);
  return static_cast<int>(all.size());
}

template <class T>
T element_or_zero(const std::vector<T>& all, int index) {
  return index >= 0 && index < std::ssize(all) ? all[index] : T{};
}

}  // namespace

const char* TF_OperationName(TF_Operation* node) { return node->def.name.c_str(); }
const char* TF_OperationOpType(TF_Operation* node) { return node->def.op.c_str(); }
const char* TF_OperationDevice(TF_Operation* node) { return node->def.device.c_str(); }

void TF_OperationToNodeDef(TF_Operation* node, TF_Buffer* proto, TF_Status* status) {
  guarded(status, [&] { fill(proto, formats::serialize(node->def)); });
}

int TF_OperationNumInputs(TF_Operation* node) { return static_cast<int>(node->inputs.size()); }

TF_Output TF_OperationInput(TF_Input input) {
  const TF_Output source = element_or_zero(input.oper->inputs, input.index);
  return source.oper == nullptr ? TF_Output{nullptr, -1} : source;
}

TF_DataType TF_OperationInputType(TF_Input input) {
  return c_type(element_or_zero(input.oper->input_types, input.index));
}

void TF_OperationAllInputs(TF_Operation* node, TF_Output* inputs, int room) {
  copy_out(node->inputs, inputs, room);
}

int TF_OperationInputListLength(TF_Operation* node, const char* name, TF_Status* status) {
  return guarded(
      status, [&] { return length_of(node->signature->inputs, name, node->def.attrs); }, -1);
}

int TF_OperationNumOutputs(TF_Operation* node) {
  return static_cast<int>(node->output_types.size());
}

TF_DataType TF_OperationOutputType(TF_Output output) {
  return c_type(element_or_zero(output.oper->output_types, output.index));
}

int TF_OperationOutputListLength(TF_Operation* node, const char* name, TF_Status* status) {
  return guarded(
      status, [&] { return length_of(node->signature->outputs, name, node->def.attrs); }, -1);
}

int TF_OperationOutputNumConsumers(TF_Output output) {
  return TF_OperationOutputConsumers(output, nullptr, 0);
}

int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room) {
  const std::lock_guard lock(output.oper->graph->mutex);
  int count = 0;
  for (const TF_Input consumer : output.oper->consumers) {
    if (consumer.oper->inputs[consumer.index].index != output.index) continue;
    if (count < room) consumers[count] = consumer;
    ++count;
  }
  return count;
}

int TF_OperationNumControlInputs(TF_Operation* node) {
  return static_cast<int>(node->control_inputs.size());
}

int TF_OperationGetControlInputs(TF_Operation* node, TF_Operation** earlier, int room) {
  return copy_out(node->control_inputs, earlier, room);
}

int TF_OperationNumControlOutputs(TF_Operation* node) {
  return TF_OperationGetControlOutputs(node, nullptr, 0);
}

int TF_OperationGetControlOutputs(TF_Operation* node, TF_Operation** later, int room) {
  const std::lock_guard lock(node->graph->mutex);
  return copy_out(node->control_outputs, later, room);
}
