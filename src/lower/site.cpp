#include "lower/site.h"

#include <algorithm>

#include "lower/stages/sizes.h"
#include "reference/interpreter.h"

namespace headrace::lower {

Item Site::raw_input(int i) const {
  if (i < 0 || i >= std::ssize(node_->inputs)) {
    fail("expected at least {} inputs, got {}", i + 1, node_->inputs.size());
  }
  const Slot slot = node_->inputs[i];
  return slot == kNoSlot ? Item() : (*slots_)[slot];
}

State& Site::state_at(int i) {
  const Item item = raw_input(i);
  require(!item.contents && item.value.dtype() == DType::Resource,
          "input {} is not a variable; was the graph frozen with its assignments in it?", i);
  return Lowering::state_in(constant(item.value));
}

Resources::Handle Site::own_state(State::Role role) const {
  return resources().state(role, fmt::format("{}#{}", node_->origin->node, node_->serial));
}

void Site::write_variable(int input, Value value) {
  lowering_->write(state_at(input), Item::of(value));
  if (input == 0 && raw_input(0).is(Item::Kind::Reference)) assigned_ = value;
}

Items Site::take_outputs(const Values& values) {
  for (Value value : values) outputs_.push_back(value.defined() ? Item::of(value) : Item());
  // An op that updates a reference gives that reference, which the next op may update again.
  if (assigned_.defined() && !values.empty() && values[0].is(assigned_)) {
    outputs_[0] = raw_input(0);
  }
  return std::move(outputs_);
}

std::optional<Values> Site::replay(Question question) {
  if (answers_ == nullptr || next_answer_ == answers_->size()) return std::nullopt;
  const Answer& answer = (*answers_)[next_answer_++];
  HR_ASSERT(answer.question == question);
  return answer.values;
}

void Site::record(Question question, Values values) {
  if (answers_ == nullptr) return;
  answers_->push_back({question, std::move(values)});
  ++next_answer_;
}

Value Site::demand(Value value) {
  if (const std::optional<Values> answer = replay(Question::Constant)) return answer->at(0);
  // The next stage is given the elements of a value that is known only when this one has run.
  value = folded(value);
  record(Question::Constant, {value});
  if (value.node().known ? is_cheaply_known(value) : open_elements(value).has_value()) return value;
  if (value.node().follows_from_sizes) fix_sizes_beneath(value);
  if (lowering_->is_nested()) lowering_->specialise_on({value});
  throw Blocked{.demanded = value};
}

Tensor Site::constant(Value value) {
  value = demand(value);
  fix_sizes_beneath(value);
  return reference::value_of(lowering_->graph(), value.id());
}

Extents Site::extents(Value value) {
  value = demand(value);
  if (std::optional<Extents> elements = open_elements(value)) return *std::move(elements);
  fix_sizes_beneath(value);
  return to_ints(reference::value_of(lowering_->graph(), value.id()));
}

std::optional<Tensor> Site::if_known(Value value) {
  // More may be known in a later stage, but the rule must take the path that it took before.
  if (const std::optional<Values> answer = replay(Question::IfKnown)) {
    if (answer->empty()) return std::nullopt;
    fix_sizes_beneath(answer->front());
    return reference::value_of(lowering_->graph(), answer->front().id());
  }
  std::optional<Tensor> tensor = known_tensor(value);
  record(Question::IfKnown, tensor ? Values{value} : Values{});
  return tensor;
}

Values Site::dynamic(const Values& inputs, HostFn fn, bool effect) {
  if (std::optional<Values> answer = replay(Question::Dynamic)) return *std::move(answer);
  const auto is_known = [](Value input) { return input.node().known; };
  std::vector<Tensor> tensors;
  const bool may_run = !effect && std::ranges::all_of(inputs, is_known);
  for (size_t i = 0; may_run && i == tensors.size() && i < inputs.size(); ++i) {
    if (std::optional<Tensor> tensor = known_tensor(inputs[i])) tensors.push_back(*tensor);
  }
  if (!may_run || tensors.size() < inputs.size()) await({.host = std::move(fn)}, inputs);
  Values results;
  for (Tensor& result : fn(tensors, *lowering_->context().workers)) {
    results.push_back(ir::constant(lowering_->graph(), std::move(result)));
  }
  record(Question::Dynamic, results);
  return results;
}

void Site::await(Request request, Values inputs) const {
  request.origin = node_->origin;
  throw Blocked{.request = std::move(request), .inputs = std::move(inputs)};
}

}  // namespace headrace::lower
