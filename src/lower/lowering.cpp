#include "lower/lowering.h"

#include <algorithm>

#include "lower/site.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

// Loops are lowered several times over, and nested ones more. Past this they run in stages.
constexpr int64_t kMaxNestedNodes = 1'000'000;
constexpr int64_t kMaxSpecialisedElements = 16;

bool is_dead(const OpNode& node, const Items& slots) {
  const auto dead = [&](Slot slot) { return slot != kNoSlot && slots[slot].is(Kind::Dead); };
  if (node.kind == OpNode::Kind::Merge) return std::ranges::all_of(node.inputs, dead);
  if (std::ranges::none_of(node.inputs, dead) && std::ranges::none_of(node.controls, dead)) {
    return false;
  }
  return node.def->op != "ControlTrigger";
}

// Undoes a change at the end of a scope.
class OnExit {
 public:
  explicit OnExit(std::function<void()> action) : action_(std::move(action)) {}
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;
  ~OnExit() { action_(); }

 private:
  std::function<void()> action_;
};

}  // namespace

Item Lowering::read(State& state) {
  if (const auto found = written_.find(&state); found != written_.end()) return found->second;
  if (state.frozen) return Item::of(ir::constant(graph_, state.frozen));
  const auto [original, is_new] = originals_.try_emplace(state.index, Original{&state});
  if (is_new) {
    const Tensor& value = context_->variables->value_of(state);
    if (value.defined()) {
      original->second.item = Item::of(graph_.add_param({value.dtype(), value.shape()}));
    }
  }
  return original->second.item;
}

Item Lowering::read_initialized(State& state) {
  Item item = read(state);
  if (!item.is(Kind::Absent)) return item;
  if (state.role == State::Role::Local) {
    fail(ErrorCode::Unimplemented, "\"{}\" is used outside the loop or the branch that creates it",
         state.name);
  }
  fail(ErrorCode::FailedPrecondition,
       "variable \"{}\" has no value: the model has no checkpoint for it, and does not assign it",
       state.name);
}

void Lowering::write(State& state, Item item) {
  if (state.frozen) {
    fail(ErrorCode::Unimplemented,
         "variable \"{}\" is written through a handle that headrace could not trace", state.name);
  }
  const auto [entry, is_new] = written_.try_emplace(&state);
  journal_.emplace_back(&state, is_new ? std::nullopt : std::optional(entry->second));
  entry->second = std::move(item);
}

State& Lowering::state_in(const Tensor& handle) {
  require(handle.dtype() == DType::Resource && handle.size() > 0,
          "expected a variable, got a tensor of {}{}", handle.dtype(), handle.shape());
  auto* state = dynamic_cast<State*>(objects_of(handle)[0].get());
  if (state == nullptr)
    fail(ErrorCode::Unimplemented, "the resource is not one of headrace's variables");
  return *state;
}

Item Lowering::dereferenced(const Item& item) {
  if (!item.is(Kind::Reference)) return item;
  return read_initialized(state_in(item.value.node().constant()->tensor()));
}

std::vector<State*> Lowering::written_since(const Mark& mark) const {
  std::vector<State*> states;
  for (size_t i = mark.writes; i < journal_.size(); ++i) states.push_back(journal_[i].first);
  std::ranges::sort(states, {}, &State::index);
  states.erase(std::unique(states.begin(), states.end()), states.end());
  return states;
}

std::optional<Extents> Lowering::sizes_in(Value value) {
  std::optional<Extents> sizes = read_as_sizes(value, counters);
  if (sizes && !value.node().follows_from_sizes) ++counter_reads;
  return sizes;
}

std::optional<Values> Lowering::earlier_call(const Routine& routine, const Values& inputs) const {
  // Equal calls lie close together, and a longer search would make lowering quadratic.
  constexpr size_t kLongestSearch = 256;
  for (const SizeCall& call :
       std::span(size_calls_).last(std::min(size_calls_.size(), kLongestSearch))) {
    if (std::ranges::equal(call.inputs, inputs, &Value::is) && call.routine == routine)
      return call.results;
  }
  return std::nullopt;
}

void Lowering::remember_call(Routine routine, Values inputs, Values results) {
  size_calls_.push_back({graph_.size(), std::move(routine), std::move(inputs), std::move(results)});
}

void Lowering::forget_calls_since(const Mark& mark) {
  while (!size_calls_.empty() && size_calls_.back().end > mark.node) size_calls_.pop_back();
}

std::vector<ir::Id> Lowering::take_effects(const Mark& mark) {
  forget_calls_since(mark);
  std::vector<ir::Id> effects;
  for (ir::Id id = mark.node; id < graph_.size(); ++id) {
    const ir::Node& node = graph_[id];
    if (!node.effect || !taken_.insert(id).second) continue;
    if (node.prim == ir::Prim::Check && ranges_.is_always({&graph_, node.inputs[0]}, true))
      continue;
    effects.push_back(id);
  }
  return effects;
}

void Lowering::undo_writes(const Mark& mark) {
  for (; journal_.size() > mark.writes; journal_.pop_back()) {
    auto& [state, before] = journal_.back();
    if (before) {
      written_[state] = std::move(*before);
    } else {
      written_.erase(state);
    }
  }
}

void Lowering::undo(const Mark& mark) {
  forget_calls_since(mark);
  for (ir::Id id = mark.node; id < graph_.size(); ++id) {
    if (graph_[id].effect) taken_.insert(id);
  }
  undo_writes(mark);
}

void Lowering::apply_rule(const OpNode& node, Items& slots, Answers* answers) {
  Site site(*this, node, slots, answers);
  const Values values = node.op->rule(Op(site));
  const Items outputs = site.take_outputs(values);
  for (size_t k = 0; k < node.outputs.size(); ++k) {
    if (node.outputs[k] == kNoSlot) continue;
    require(k < outputs.size() && !outputs[k].is(Kind::Absent), "there is no output {}", k);
    Item& output = slots[node.outputs[k]] = outputs[k];
    if (output.is(Kind::Tensor)) output.value = folded(output.value);
  }
}

void Lowering::run_node(const OpNode& node, Items& slots, Answers* answers) {
  const bool dead = is_dead(node, slots);
  if (dead) {
    for (Slot slot : node.outputs) {
      if (slot != kNoSlot) slots[slot] = {Kind::Dead};
    }
  } else {
    graph_.set_origin(node.origin);
    if (!is_nested()) outer_operands_.clear();
    if (!is_nested() && !node.bodies.empty()) {
      Values leaves;
      for (Slot slot : node.inputs) {
        if (slot != kNoSlot) append_leaves(slots[slot], leaves);
      }
      for (Value leaf : leaves) outer_operands_.insert(leaf.id());
    }
    try {
      apply_rule(node, slots, answers);
    } catch (const Error& error) {
      if (!node.bodies.empty()) throw;
      throw ir::located(error, node.origin.get());
    } catch (const std::out_of_range&) {
      throw ir::located(Error(ErrorCode::InvalidArgument, "an input or an attribute is too short"),
                        node.origin.get());
    }
  }
  if (node.done != kNoSlot) slots[node.done] = {dead ? Kind::Dead : Kind::Token};
}

Items Lowering::run_block(const Block& block, Items arguments) {
  context_->workers->poll();
  nested_nodes_ += std::ssize(block.nodes) + block.num_params + 1;
  if (nested_nodes_ > kMaxNestedNodes) throw Blocked{};
  ++depth_;
  const OnExit leave([this, origin = graph_.origin()] {
    --depth_;
    graph_.set_origin(origin);
  });
  Items slots = std::move(arguments);
  slots.resize(block.num_slots);
  for (const OpNode& node : block.nodes) run_node(node, slots, nullptr);
  Items results;
  for (Slot slot : block.results) {
    results.push_back(slot == kNoSlot ? Item() : slots[slot]);
    require(!results.back().is(Kind::Dead), "a result lies on a branch that was not taken");
  }
  return results;
}

void Lowering::specialise_on(const Values& values) const {
  Specialise request;
  Values open;
  std::unordered_set<ir::Id> seen;
  for (Values pending = values; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    const ir::Node& node = value.node();
    if (node.known || !seen.insert(value.id()).second) continue;
    if (node.definition >= 0 && !outer_operands_.contains(value.id())) return;
    if (node.follows_from_sizes && node.definition < 0) {
      open.push_back(value);
    } else if (outer_operands_.contains(value.id())) {
      const bool is_size = is_integer(value.dtype()) || value.dtype() == DType::Bool;
      if (!is_size || !value.count().is_fixed() || value.size() > kMaxSpecialisedElements) return;
      request.operands.push_back(value);
    } else if (node.prim == ir::Prim::Param || node.effect) {
      return;
    } else {
      for (int i = 0; i < std::ssize(node.inputs); ++i) pending.push_back(value.input(i));
    }
  }
  for (Value value : open) fix_sizes_beneath(value);
  if (!request.operands.empty()) throw std::move(request);
}

bool may_be_deferred(const Error& error) {
  return error.code() != ErrorCode::Cancelled && error.code() != ErrorCode::Internal;
}

Value truth_of(Value condition) {
  ir::Graph& graph = condition.graph();
  if (condition.count().may_be_zero()) return ir::integer(graph, DType::I64, condition.count()) > 0;
  if (condition.rank() > 0) return ir::integer(graph, DType::Bool, condition.count().is(0) ? 0 : 1);
  if (condition.dtype() == DType::Bool) return condition;
  return folded(condition != ir::zeros(graph, condition.type()));
}

bool is_true(const Tensor& condition) {
  if (condition.rank() > 0) return condition.size() > 0;
  if (condition.dtype() == DType::Bool) return *condition.data<bool>();
  if (condition.dtype() == DType::String) return !condition.data<std::string>()->empty();
  return to_doubles(condition)[0] != 0;
}

}  // namespace headrace::lower
