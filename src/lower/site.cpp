#include "lower/site.h"

#include <algorithm>

#include "ir/key.h"
#include "lower/stages/sizes.h"
#include "reference/interpreter.h"

namespace headrace::lower {
namespace {

/// Whether a value is a few steps of arithmetic from the arguments of its stage. The next stage can
/// then be specialised on it at the cost of very little work in this one.
bool is_fed(Value value) {
  constexpr size_t kMostSteps = 64;
  const ir::Graph& graph = value.graph();
  const auto is_leaf = [&](ir::Id id) {
    return graph[id].follows_from_sizes || !may_hold_sizes(graph[id].type);
  };
  const std::vector<ir::Id> ids = ir::nodes_beneath(graph, value.id(), is_leaf);
  return value.node().definition < 0 && ids.size() <= kMostSteps &&
         std::ranges::all_of(
             ids,
             [&](ir::Id id) {
               return graph[id].follows_from_sizes ||
                      (may_hold_sizes(graph[id].type) && graph[id].prim != ir::Prim::Result);
             });
}

// The size is given as the second extent of an empty tensor.
std::vector<Tensor> read_count(std::span<const Tensor> inputs, Workers& /*workers*/,
                               const std::string& what) {
  const int64_t count = to_ints(inputs[0])[0];
  require(count >= 0, "{} must not be negative, but has the element {}", what, count);
  return {Tensor::empty(DType::Bool, {0, count})};
}

}  // namespace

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
  if (value.node().known ? is_cheaply_known(value) : lowering_->sizes_in(value).has_value())
    return value;
  if (value.node().follows_from_sizes && value.node().definition < 0) fix_sizes_beneath(value);
  if (lowering_->is_nested()) lowering_->specialise_on({value});
  throw Blocked{.demanded = value};
}

Tensor Site::elements_of(Value demanded) {
  if (!demanded.node().follows_from_sizes) {
    // It follows from a loop's counter, which is an extent but never a number.
    if (lowering_->is_nested()) lowering_->specialise_on({demanded});
    throw Blocked{.demanded = demanded};
  }
  fix_sizes_beneath(demanded);
  return reference::value_of(lowering_->graph(), demanded.id());
}

Tensor Site::constant(Value value) { return elements_of(demand(value)); }

Extents Site::extents(Value value) {
  value = demand(value);
  if (std::optional<Extents> elements = lowering_->sizes_in(value)) return *std::move(elements);
  return to_ints(elements_of(value));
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

bool Site::is_found_at_run_time(Value value) const {
  if (lowering_->context().symbols == nullptr || !may_hold_sizes(value.type()) ||
      value.node().known || lowering_->sizes_in(value))
    return false;
  if (!lowering_->is_nested()) return !is_fed(value);
  lowering_->specialise_on({value});
  return true;
}

Extent Site::found_count(Value scalar, std::string_view what) {
  if (const std::optional<Extents> known = lowering_->sizes_in(scalar)) return known->front();
  // Equal sizes must get one symbol, whichever op they are for.
  const Routine shared("read_count", read_count, std::string());
  std::optional<Values> results = lowering_->earlier_call(shared, {scalar});
  if (!results) {
    Symbols& symbols = *lowering_->context().symbols;
    const int definition = symbols.new_definition();
    const int64_t least = lowering_->ranges().of(scalar).low >= 1 ? 1 : 0;
    const Extent count = symbols.found(definition, least);
    ir::call(
        scalar.graph(),
        {{"read_count", read_count, std::string(what)}, {{DType::Bool, {0, count}}}, definition},
        {scalar});
    results = {ir::integer(scalar.graph(), DType::I64, count)};
    lowering_->remember_call(shared, {scalar}, *results);
  }
  return results->front().node().size_value();
}

Extents Site::counts(Value value, std::string_view what) {
  const bool is_answered = answers_ != nullptr && next_answer_ < answers_->size();
  value = folded(value);
  Extents sizes;
  if (is_answered || !is_found_at_run_time(value)) {
    sizes = extents(value);
  } else {
    const Value flat = ir::reshape(value, {value.count()});
    for (int64_t i = 0; i < flat.size(); ++i)
      sizes.push_back(found_count(ir::reshape(ir::slice_axis(flat, 0, i, 1), {}), what));
    record(Question::Constant,
           {tensor_of_sizes(value.graph(), {DType::I64, value.extents()}, sizes)});
  }
  for (const Extent& size : sizes)
    require(size >= 0, "{} must not be negative, but has the element {}", what, size);
  return sizes;
}

std::optional<Values> Site::run_now(const Values& inputs, const HostFn& fn) {
  if (!std::ranges::all_of(inputs, [](Value input) { return input.node().known; })) return {};
  std::vector<Tensor> tensors;
  for (Value input : inputs) {
    const std::optional<Tensor> tensor = known_tensor(input);
    if (!tensor) return std::nullopt;
    tensors.push_back(*tensor);
  }
  Values results;
  for (Tensor& result : fn(tensors, *lowering_->context().workers))
    results.push_back(ir::constant(lowering_->graph(), std::move(result)));
  return results;
}

Values Site::between_stages(const Values& inputs, HostFn fn, bool effect) {
  if (std::optional<Values> answer = replay(Question::Dynamic)) return *std::move(answer);
  std::optional<Values> results = effect ? std::nullopt : run_now(inputs, fn);
  if (!results) await({.host = std::move(fn)}, inputs);
  record(Question::Dynamic, *results);
  return *std::move(results);
}

Values Site::dynamic(const Values& inputs, const std::vector<FoundType>& results, Routine routine,
                     bool effect) {
  const HostFn fn = [routine](std::span<const Tensor> given, Workers& workers) {
    return routine.results(given, workers);
  };
  Symbols* symbols = lowering_->context().symbols;
  if (symbols == nullptr) return between_stages(inputs, fn, effect);
  if (std::optional<Values> answer = replay(Question::Dynamic)) return *std::move(answer);
  std::optional<Values> values = effect ? std::nullopt : run_now(inputs, fn);
  if (!values && !effect) values = lowering_->earlier_call(routine, inputs);
  if (!values) {
    ir::Call call{routine, {}, symbols->new_definition()};
    std::map<int, Extent> sizes;
    for (const FoundType& result : results) {
      Type& type = call.results.emplace_back(Type{result.dtype, {}});
      for (const auto& [found, extent] : result.shape) {
        if (found && !sizes.contains(found->number))
          sizes[found->number] = symbols->found(call.definition, found->least);
        type.shape.push_back(found ? sizes[found->number] : extent);
      }
    }
    values = ir::call(lowering_->graph(), std::move(call), inputs);
    if (!effect) lowering_->remember_call(std::move(routine), inputs, *values);
  }
  record(Question::Dynamic, *values);
  return *std::move(values);
}

void Site::await(Request request, Values inputs) const {
  request.origin = node_->origin;
  throw Blocked{.request = std::move(request), .inputs = std::move(inputs)};
}

}  // namespace headrace::lower
