#include "lower/stages/stage.h"

#include <algorithm>

#include "lower/lowering.h"
#include "lower/stages/progress.h"
#include "lower/stages/python_ops.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;
using Use = BlockProgress::Use;
using Place = BlockProgress::Entry::Place;

class StageBuilder {
 public:
  StageBuilder(const BlockProgress& progress, const StageContext& context)
      : progress_(&progress),
        block_(progress.block),
        lowering_(context),
        slots_(block_->num_slots),
        done_(progress.done) {}

  /// Rebuilds what the last stage left.
  void resume(std::span<const Tensor> given, const Extents& sizes,
              std::span<const int> group_sizes) {
    ir::Graph& graph = lowering_.graph();
    int next = 0;
    auto next_size = sizes.begin();
    const auto take_sizes = [&](int64_t count) {
      next_size += count;
      return Extents(next_size - count, next_size);
    };
    const auto take = [&] {
      const Tensor& tensor = given[next];
      const Value param = graph.add_param({tensor.dtype(), take_sizes(tensor.rank())});
      inputs_[param.id()] = {.index = next++};
      return param;
    };
    Values carried;
    for (Use use : progress_->carried) {
      const Tensor& tensor = given[next];
      next += use == Use::Data ? 0 : 1;
      carried.push_back(use == Use::Data ? take()
                        : use == Use::Constant
                            ? ir::constant(graph, tensor.clone())
                            : tensor_of_sizes(graph, {tensor.dtype(), tensor.shape()},
                                              take_sizes(tensor.size())));
    }
    Values arguments;
    for (const BlockProgress::Crossing& crossing : progress_->crossings) {
      arguments.push_back(crossing.variable != nullptr ? lowering_.read(*crossing.variable).value
                                                       : carried[crossing.given]);
    }
    for (BlockProgress::Entry& entry : attach(*progress_, graph, arguments)) {
      if (entry.place == Place::Slot) {
        slots_[entry.index] = entry.items[0];
      } else if (entry.place == Place::Local) {
        lowering_.write(*entry.local, entry.items[0]);
      } else {
        Answer& answer = answers_[entry.index].emplace_back(Answer{entry.question});
        for (const Item& item : entry.items) answer.values.push_back(item.value);
      }
    }
    for (size_t group = 0; group < progress_->awaited.size(); ++group) {
      if (const int node = progress_->awaited[group]; node >= 0) {
        Answer& answer = answers_[node].emplace_back(Answer{Question::Dynamic});
        for (int i = 0; i < group_sizes[group]; ++i) answer.values.push_back(take());
        continue;
      }
      for (Slot slot : progress_->open_slots) {
        if (slot == kNoSlot) {
          take_sizes(given[next++].rank());
        } else {
          slots_[slot] = Item::of(take());
        }
      }
    }
  }

  /// Lowers every node that can be lowered now. Stateful nodes keep their order.
  void lower_nodes() {
    const auto is_missing = [&](Slot slot) {
      return slot != kNoSlot && slots_[slot].is(Kind::Absent);
    };
    bool state_is_held = false;
    for (int n = 0; n < std::ssize(block_->nodes); ++n) {
      if (done_[n]) continue;
      const OpNode& node = block_->nodes[n];
      const bool is_ready = std::ranges::none_of(node.inputs, is_missing) &&
                            std::ranges::none_of(node.controls, is_missing) &&
                            !(node.is_stateful && state_is_held);
      done_[n] = is_ready && try_node(n);
      state_is_held = state_is_held || (node.is_stateful && !done_[n]);
    }
  }

  Stage finish() {
    ir::Graph& graph = lowering_.graph();
    graph.set_origin(nullptr);
    const bool is_last = std::ranges::count(done_, false) == 0;
    const Values outputs = is_last ? results() : suspend();
    const std::vector<std::pair<State*, Value>> writes = pending_writes(is_last);
    for (const auto& [index, original] : lowering_.originals()) {
      const Value param = original.item.value;
      Stage::Assumption& assumption =
          stage_.assumptions.emplace_back(Stage::Assumption{original.state});
      if (param.defined()) {
        assumption.dtype = param.dtype();
        assumption.shape = param.shape();
        inputs_[param.id()] = {.kind = Source::Kind::Variable, .variable = original.state};
      }
    }
    // The last stage commits in place. So does a loop's body, into the call's own copy.
    std::vector<std::pair<int, ir::Id>> aliases;
    std::vector<bool> in_place;
    for (const auto& [state, value] : writes) {
      const Value old = original_of(*state);
      in_place.push_back((is_last || progress_->is_nested) && old.defined() && value.defined() &&
                         old.type() == value.type() && is_plain(value.dtype()) &&
                         value.prim() != ir::Prim::Constant);
      if (in_place.back()) overwritten_.insert(old.id());
    }
    for (Value output : outputs) stage_.outputs.push_back(source_of(output, is_last));
    for (size_t r = 0; r < stage_.requests.size(); ++r) {
      for (Value input : request_inputs_[r]) {
        stage_.requests[r].inputs.push_back(source_of(input, false));
      }
    }
    for (size_t w = 0; w < writes.size(); ++w) {
      const auto& [state, value] = writes[w];
      const Source source = in_place[w] ? new_result(value) : source_of(value, true);
      if (in_place[w]) aliases.emplace_back(source.index, original_of(*state).id());
      stage_.writes.push_back({state, source, in_place[w]});
    }
    region_.effects = lowering_.take_effects({});
    region_.effects.insert(region_.effects.end(), kept_effects_.begin(), kept_effects_.end());
    if (!region_.results.empty() || !region_.effects.empty()) build_graph(aliases);
    return std::move(stage_);
  }

 private:
  bool try_node(int n) {
    const Lowering::Mark mark = lowering_.mark();
    Answers answers;
    if (auto earlier = answers_.extract(n)) answers = std::move(earlier.mapped());
    try {
      lowering_.run_node(block_->nodes[n], slots_, &answers);
      return true;
    } catch (Blocked& blocked) {
      if (!answers.empty() && follows_found_sizes(block_->nodes[n])) {
        lowering_.undo(mark);
        if (!blocked.request && blocked.demanded.defined() && blocked.demanded.id() < mark.node)
          demanded_.push_back(blocked.demanded);
        return false;
      }
      suspend_node(mark);
      if (blocked.request) {
        shares_state_ = shares_state_ || runs_python(*blocked.request) ||
                        (!blocked.request->blocks.empty() && block_->nodes[n].is_stateful);
        awaited_.push_back(n);
        stage_.requests.push_back(*std::move(blocked.request));
        request_inputs_.push_back(std::move(blocked.inputs));
      } else {
        demanded_.push_back(blocked.demanded);
      }
      answers_[n] = std::move(answers);
    } catch (const Undecidable&) {
      // The next stage knows the size. The rule keeps its answers only if it found that size
      // itself.
      if (block_->nodes[n].bodies.empty() && !follows_found_sizes(block_->nodes[n])) {
        suspend_node(mark);
        answers_[n] = std::move(answers);
      } else {
        lowering_.undo(mark);
      }
    } catch (const Specialise& request) {
      lowering_.undo(mark);
      demanded_.insert(demanded_.end(), request.operands.begin(), request.operands.end());
    }
    return false;
  }

  /// Whether an input depends on a size that this stage finds. The node's rule may then ask other
  /// questions in the next stage, where that size is known, so it must start afresh there.
  bool follows_found_sizes(const OpNode& node) const {
    Values leaves;
    for (Slot slot : node.inputs) {
      if (slot != kNoSlot) append_leaves(slots_[slot], leaves);
    }
    return std::ranges::any_of(leaves, [](Value leaf) { return leaf.node().definition >= 0; });
  }

  // The rule's checks stay, since the work that it asks for may rely on them. So do the calls that
  // found sizes, whose results it is given again.
  void suspend_node(const Lowering::Mark& mark) {
    for (ir::Id id : lowering_.take_effects(mark)) {
      const ir::Node& node = lowering_.graph()[id];
      if (node.prim == ir::Prim::Check || node.own_definition() >= 0) kept_effects_.push_back(id);
    }
    lowering_.undo_writes(mark);
  }

  Values results() {
    Values values;
    for (size_t k = 0; k < block_->results.size(); ++k) {
      const Slot slot = block_->results[k];
      if (slot == kNoSlot || (!block_->changes.empty() && block_->changes[k] == Change::None)) {
        continue;
      }
      require(!slots_[slot].is(Kind::Dead), "output {} lies on a branch that was not taken", k);
      values.push_back(packed(lowering_.dereferenced(slots_[slot])));
    }
    return values;
  }

  Value original_of(const State& state) const {
    const auto found = lowering_.originals().find(state.index);
    return found == lowering_.originals().end() ? Value() : found->second.item.value;
  }

  // A local stays an item from stage to stage, unless another block is to see it.
  std::vector<std::pair<State*, Value>> pending_writes(bool is_last) {
    const bool stores_locals = is_last ? progress_->is_nested : shares_state_;
    std::vector<std::pair<State*, Value>> writes;
    for (State* state : lowering_.written_since({})) {
      if (state->role == State::Role::Local && !stores_locals) continue;
      const Item item = lowering_.read(*state);
      const Value value = item.is(Kind::Absent) ? Value() : packed(item);
      if (!value.defined() || !value.is(original_of(*state))) writes.emplace_back(state, value);
    }
    return writes;
  }

  Values suspend() {
    auto next = std::make_shared<BlockProgress>();
    next->block = block_;
    next->is_nested = progress_->is_nested;
    next->done = done_;
    next->awaited = awaited_;
    std::vector<bool> is_live(block_->num_slots);
    const auto keep = [&](const std::vector<Slot>& slots) {
      for (Slot slot : slots) {
        if (slot != kNoSlot) is_live[slot] = !slots_[slot].is(Kind::Absent);
      }
    };
    keep(block_->results);
    for (size_t n = 0; n < done_.size(); ++n) {
      if (done_[n]) continue;
      keep(block_->nodes[n].inputs);
      keep(block_->nodes[n].controls);
    }
    for (Slot slot = 0; slot < block_->num_slots; ++slot) {
      if (is_live[slot]) next->entries.push_back({.index = slot, .items = {slots_[slot]}});
    }
    for (const auto& [node, answers] : answers_) {
      for (const Answer& answer : answers) {
        BlockProgress::Entry entry{
            .place = Place::Answer, .index = node, .question = answer.question};
        for (Value value : answer.values) entry.items.push_back(Item::of(value));
        next->entries.push_back(std::move(entry));
      }
    }
    // A variable's value is read again rather than carried, so that it can be updated in place.
    std::unordered_map<ir::Id, State*> unchanged;
    if (!shares_state_) {
      for (const auto& [index, original] : lowering_.originals()) {
        if (original.item.value.defined()) unchanged[original.item.value.id()] = original.state;
      }
      for (State* state : lowering_.written_since({})) {
        unchanged.erase(original_of(*state).id());
        if (state->role != State::Role::Local) continue;
        next->entries.push_back(
            {.place = Place::Local, .local = state, .items = {lowering_.read(*state)}});
      }
    }
    Values carried = detach(*next, lowering_.graph(), demanded_, [&](Value value) {
      const auto found = unchanged.find(value.id());
      return found == unchanged.end() ? nullptr : found->second;
    });
    stage_.next = std::move(next);
    return carried;
  }

  Source new_result(Value value) {
    region_.results.push_back(value);
    return {.kind = Source::Kind::Result, .index = static_cast<int>(region_.results.size()) - 1};
  }

  /// A result that `is_kept` beyond the call is not shared with any other.
  Source source_of(Value value, bool is_kept) {
    // A destroyed variable is given a null constant.
    if (!value.defined()) return {.kind = Source::Kind::Constant};
    if (value.prim() == ir::Prim::Constant) {
      return {.kind = Source::Kind::Constant, .constant = value.node().constant()};
    }
    if (value.prim() == ir::Prim::Param && !overwritten_.contains(value.id())) {
      return inputs_.at(value.id());
    }
    if (is_kept) return new_result(value);
    const auto [found, is_new] = shared_results_.try_emplace(value.id());
    if (is_new) found->second = new_result(value);
    return found->second;
  }

  void build_graph(const std::vector<std::pair<int, ir::Id>>& aliases) {
    ir::Graph& scratch = lowering_.graph();
    std::vector<bool> is_needed(scratch.size());
    for (ir::Id id : region_.effects) is_needed[id] = true;
    for (Value result : region_.results) is_needed[result.id()] = true;
    for (ir::Id id : overwritten_) is_needed[id] = true;
    for (ir::Id id = scratch.size(); id-- > 0;) {
      if (!is_needed[id]) continue;
      for (ir::Id input : scratch[id].inputs) is_needed[input] = true;
    }
    Values params;
    std::unordered_map<ir::Id, int> positions;
    for (ir::Id id : scratch.params()) {
      if (!is_needed[id]) continue;
      positions[id] = static_cast<int>(params.size());
      params.emplace_back(&scratch, id);
      stage_.arguments.push_back(inputs_.at(id));
    }
    const std::shared_ptr<ir::Graph> graph = extract(scratch, params, region_, &lowering_.ranges());
    for (const auto& [result, param] : aliases) graph->add_alias({result, positions.at(param)});
    stage_.graph = graph;
  }

  const BlockProgress* progress_;
  const Block* block_;
  Lowering lowering_;
  Items slots_;
  std::vector<bool> done_;
  std::map<int, Answers> answers_;
  /// Where the scratch graph's parameters come from.
  std::unordered_map<ir::Id, Source> inputs_;

  Values demanded_;
  std::vector<int> awaited_;
  std::vector<Values> request_inputs_;
  std::vector<ir::Id> kept_effects_;
  /// Whether a request runs Python, or a block that may use the variables and the locals.
  bool shares_state_ = false;

  Region region_;
  std::unordered_map<ir::Id, Source> shared_results_;
  std::unordered_set<ir::Id> overwritten_;
  Stage stage_;
};

}  // namespace

void list_sizes(const BlockProgress& progress, std::span<const Tensor> given, Shape& sizes) {
  sizes.clear();
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& tensor = given[i];
    const Use use = progress.use_of(i);
    const auto append = [&](const auto& numbers) {
      sizes.insert(sizes.end(), numbers.begin(), numbers.end());
    };
    if (use == Use::Data) {
      append(tensor.shape());
    } else if (use == Use::Sizes && tensor.dtype() == DType::I32) {
      append(tensor.values<int32_t>());
    } else if (use == Use::Sizes) {
      append(tensor.values<int64_t>());
    }
  }
}

Stage lower_stage(const BlockProgress& progress, std::span<const Tensor> given,
                  const Extents& sizes, std::span<const int> group_sizes,
                  const StageContext& context) {
  StageBuilder builder(progress, context);
  builder.resume(given, sizes, group_sizes);
  builder.lower_nodes();
  return builder.finish();
}

}  // namespace headrace::lower
