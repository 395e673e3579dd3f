// Orders a graph's groups, decides which results are written in place, and emits their steps.

#include "engine/plan/planner.h"

#include <algorithm>

#include "engine/plan/step_maker.h"
#include "passes/fusion/fuse.h"
#include "passes/updates.h"

namespace headrace::engine {
namespace {

using ir::Group;
using ir::Id;
using ir::Node;
using ir::Prim;
using runtime::Slot;
using Copies = std::vector<std::pair<BufferId, BufferId>>;

class Planner {
 public:
  Planner(const ir::Graph& graph, const std::vector<ir::Alias>& aliases, Planning& planning,
          Nesting nesting)
      : graph_(graph),
        planning_(planning),
        nesting_(std::move(nesting)),
        groups_(passes::fuse(graph)),
        buffers_(graph, *plan_, planning),
        producer_(graph.size(), -1),
        users_(graph.size()),
        awaited_readers_(groups_.size()),
        jobs_(groups_.size()),
        work_(groups_.size()),
        step_of_(groups_.size()) {
    plan_->arguments = static_cast<int>(graph.params().size());
    plan_->replaces.assign(graph.results().size(), -1);
    for (const ir::Alias& alias : aliases) plan_->replaces[alias.result] = alias.param;
    nesting_.allocated_results.resize(graph.results().size());
  }

  std::shared_ptr<runtime::Plan> run() {
    count_uses();
    add_outer_buffers();
    place_results();
    // Backwards, so that a tensor that is only updated is computed in the update's buffer.
    for (size_t g = groups_.size(); g-- > 0;) claim_bases(static_cast<int>(g));
    int last_effect = -1;
    for (size_t g = 0; g < groups_.size(); ++g) {
      jobs_[g].after = awaited_readers_[g];
      prepare(groups_[g], jobs_[g], work_[g]);
      if (!graph_[groups_[g].anchor].effect) continue;
      if (last_effect >= 0) jobs_[g].after.push_back(last_effect);
      last_effect = static_cast<int>(g);
    }
    std::vector<BufferId> replaces(buffers_.size());
    for (BufferId b = 0; b < buffers_.size(); ++b) replaces[b] = buffers_[b].replaces;
    emit(order_jobs(jobs_, replaces, nesting_.top, nesting_.in_tile ? 1 : planning_.branches));
    return plan_;
  }

 private:
  /// A result of a group that starts as a copy of an input.
  struct Base {
    size_t position;  ///< Among the states of a loop, or the operands of a branch.
    Id result;        ///< -1 if nothing reads it.
    Id input;
  };

  Id stored(Id id) const { return ir::storage_of(graph_, id); }

  /// Whether a group uses a node once, and after every other use.
  bool is_last_user(const Group& group, Id id) const {
    const std::vector<int>& users = users_[id];
    const auto own = static_cast<int>(&group - groups_.data());
    return users.back() == own && std::ranges::count(users, own) == 1;
  }

  // A branch works in the buffer of an operand that an arm updates. It does so too for one that an
  // arm merely passes on, if that buffer is then free, so that it costs the other arms no copy.
  std::vector<Base> bases_of_branch(const Group& group) const {
    const Node& node = graph_[group.anchor];
    const bool may_work_in_params = !nesting_.top || !can_fail(graph_, group);
    std::vector<Base> bases;
    for (Id result : group.outputs) {
      const std::optional<passes::Descent> descent =
          passes::descent_in_arms(node, graph_[result].position());
      if (!descent || is_adopted(node, graph_[result].type)) continue;
      const auto position = static_cast<size_t>(descent->param);
      const Id input = stored(node.inputs[position + 1]);
      const bool is_own = producer_[input] >= 0 ||
                          (graph_[input].prim == Prim::Param && may_work_in_params &&
                           std::ranges::count(plan_->replaces, graph_[input].position()) > 0);
      if ((descent->is_updated || (is_own && is_last_user(group, input))) &&
          std::ranges::count(bases, position, &Base::position) == 0)
        bases.push_back({position, result, input});
    }
    return bases;
  }

  std::vector<Base> bases_of(const Group& group) const {
    const Node& node = graph_[group.anchor];
    if (group.kind == Group::Kind::Update || group.kind == Group::Kind::Scatter)
      return {{0, group.anchor, stored(node.inputs[0])}};
    std::vector<Base> bases;
    if (node.prim == Prim::Case) return bases_of_branch(group);
    if (node.prim != Prim::While) return bases;
    const std::vector<ir::Type> types = ir::result_types(node);
    for (size_t s = 0; s < types.size(); ++s) bases.push_back({s, -1, stored(node.inputs[s + 1])});
    for (Id result : group.outputs) bases[graph_[result].position()].result = result;
    std::erase_if(bases, [&](const Base& base) { return is_adopted(node, types[base.position]); });
    return bases;
  }

  void count_uses() {
    for (size_t g = 0; g < groups_.size(); ++g) {
      const Group& group = groups_[g];
      if (const int definition = graph_[group.anchor].own_definition(); definition >= 0)
        definers_[definition] = static_cast<int>(g);
      for (Id output : group.outputs) producer_[output] = static_cast<int>(g);
      for (const Group::Input& input : group.inputs)
        users_[input.node].push_back(static_cast<int>(g));
      if (group.kind == Group::Kind::Library) continue;
      for (const Base& base : bases_of(group)) users_[base.input].push_back(static_cast<int>(g));
    }
    for (Id id : graph_.results()) users_[stored(id)].push_back(static_cast<int>(groups_.size()));
  }

  /// Adds the buffers whose place is settled: the arguments, the results and what steps allocate.
  void add_outer_buffers() {
    for (Id id : graph_.params())
      buffers_.assigned(id) = buffers_.add({.type = graph_[id].type, .slot = buffers_.size()});
    for (size_t r = 0; r < graph_.results().size(); ++r) {
      const ir::Type& type = graph_[graph_.results()[r]].type;
      const bool is_allocated =
          nesting_.allocated_results[r] || definers_.contains(type.shape.definition());
      plan_->result_holders.push_back(is_allocated ? plan_->holders++ : -1);
      plan_->results.push_back(buffers_.operand(-1, type));
      buffers_.add({.type = type, .slot = buffers_.size(), .holder = plan_->result_holders[r]});
    }
    for (const auto& [definition, group] : definers_) {
      for (Id id : groups_[group].outputs) {
        if (is_adopted(graph_[groups_[group].anchor], graph_[id].type))
          buffers_.assigned(id) = buffers_.add_adopted(graph_[id].type);
      }
    }
  }

  // A result is computed where it belongs if it can be, and otherwise copied there at the end.
  void place_results() {
    std::vector<bool> is_replaced(plan_->arguments);
    for (int replaced : plan_->replaces) {
      if (replaced >= 0) is_replaced[replaced] = true;
    }
    for (size_t r = 0; r < graph_.results().size(); ++r) {
      const Id id = stored(graph_.results()[r]);
      const int replaced = plan_->replaces[r];
      const BufferId target =
          replaced >= 0 ? replaced : plan_->arguments + static_cast<BufferId>(r);
      if (buffers_.assigned(id) == target) continue;
      if (producer_[id] >= 0 && buffers_.assigned(id) < 0) {
        if (replaced < 0) {
          buffers_.assigned(id) = target;
          continue;
        }
        const BufferId buffer = buffers_.of(id);
        buffers_[buffer].replaces = target;
      }
      BufferId source = buffers_.of(id);
      if (source < plan_->arguments && is_replaced[source]) {
        const BufferId saved = replaced >= 0 ? buffers_.add({graph_[id].type}) : target;
        first_copies_.emplace_back(source, saved);
        source = saved;
      }
      last_copies_.emplace_back(source, target);
    }
  }

  void claim_bases(int g) {
    for (const auto& [position, result, base] : bases_of(groups_[g])) {
      if (result < 0 || producer_[base] < 0 || !is_last_user(groups_[g], base)) continue;
      const BufferId own = buffers_.assigned(base);
      if (own >= 0 && buffers_[own].is_adopted) continue;
      const std::span<const int> readers(users_[base].data(), users_[base].size() - 1);
      // Loops that start from one tensor may run side by side, which is worth more than a copy.
      const auto is_loop = [&](int other) {
        return graph_[groups_[other].anchor].prim == Prim::While;
      };
      if (is_loop(g) && std::ranges::any_of(readers, is_loop)) continue;
      buffers_.assigned(base) = buffers_.of(result);
      awaited_readers_[g].insert(awaited_readers_[g].end(), readers.begin(), readers.end());
    }
  }

  void prepare(const Group& group, PendingStep& job, Work& work) {
    const Node& node = graph_[group.anchor];
    job.priority = group.anchor;
    job.can_fail = can_fail(graph_, group);
    // An effect follows every earlier definition already.
    if (const auto definer = definers_.find(ir::definition_of(graph_, group));
        definer != definers_.end() && !node.effect)
      job.after.push_back(definer->second);
    for (Id output : group.outputs) job.writes.push_back(buffers_.of(output));
    const auto read = [&](Id id, BufferId overwritable_by) {
      if (producer_[id] >= 0) job.after.push_back(producer_[id]);
      if (graph_[id].prim != Prim::Constant)
        job.reads.push_back({buffers_.of(id), overwritable_by});
    };
    const bool is_loop = node.prim == Prim::While;
    const bool is_branch = node.prim == Prim::Case;
    std::vector<BufferId> state(is_loop     ? node.states()
                                : is_branch ? node.inputs.size() - 1
                                            : 1,
                                -1);
    for (const auto& [position, result, base] : bases_of(group)) {
      state[position] = result >= 0 ? buffers_.of(result) : buffers_.add({graph_[base].type});
      work.copies.emplace_back(buffers_.of(base), state[position]);
      read(base, state[position]);
    }
    for (size_t i = 0; i < group.inputs.size(); ++i) {
      const bool is_base =
          (is_loop || is_branch) && i >= 1 && i <= state.size() && state[i - 1] >= 0;
      if (!is_base)
        read(group.inputs[i].node,
             group.inputs[i].in_step ? PendingStep::kAnyOutput : PendingStep::kNoOutput);
    }
    StepMaker(graph_, *plan_, buffers_, planning_, nesting_).make(group, state, work);
    job.is_narrow = work.is_narrow;
    job.cycles = work.step.cycles;
  }

  void emit_copies(const Copies& copies) {
    for (const auto& [from, to] : copies) {
      const ir::Type& type = buffers_[to].type;
      const Extent count = element_count(type.shape);
      const runtime::CopyStep copy{buffers_.use(from), buffers_.use(to), type.dtype,
                                   planning_.sizes.size_of(count)};
      if (copy.from == copy.to || count.is(0)) continue;
      plan_->steps.push_back(
          {.work = copy, .cycles = kStepCycles + static_cast<double>(count.typical()) / 4});
    }
  }

  void emit_step(runtime::Step& step) {
    for_each_slot(step, [&](Slot& slot) { slot = buffers_.use(slot); });
    plan_->steps.push_back(std::move(step));
  }

  // A kernel writes over an input that it reads in step for the last time, which is in cache.
  void overwrite_dead_input(const PendingStep& job) {
    if (job.writes.empty()) return;
    PlannedBuffer& output = buffers_[job.writes[0]];
    if (output.slot >= 0 || output.successor_of >= 0) return;
    for (const PendingStep::Read& read : job.reads) {
      const PlannedBuffer& input = buffers_[read.buffer];
      const bool is_temporary = input.successor_of >= 0 || buffers_.is_temporary(input);
      if (read.overwritable_by == PendingStep::kAnyOutput && is_temporary && !input.is_adopted &&
          input.reads_left == 1 && input.type.dtype == output.type.dtype &&
          element_count(input.type.shape).is(element_count(output.type.shape))) {
        output.successor_of = input.successor_of >= 0 ? input.successor_of : read.buffer;
        return;
      }
    }
  }

  void begin_commit() {
    if (nesting_.top) plan_->commit_step = std::min(plan_->commit_step, plan_->steps.size());
  }

  void emit_wave(const std::vector<int>& wave, const Order& order) {
    buffers_.tick();
    for (int job : wave) {
      if (std::ranges::any_of(jobs_[job].writes, [&](BufferId b) { return order.in_place[b]; }))
        begin_commit();
      emit_copies(work_[job].copies);
      overwrite_dead_input(jobs_[job]);
      if (std::optional<runtime::Step>& fill = work_[job].fill) emit_step(*fill);
    }
    work_[wave[0]].step.wave = static_cast<int>(wave.size());
    for (int job : wave) {
      for (const PendingStep::Read& read : jobs_[job].reads) --buffers_[read.buffer].reads_left;
      std::vector<int>& after = work_[job].step.after;
      for (int earlier : jobs_[job].after) after.push_back(step_of_[earlier]);
      std::ranges::sort(after);
      after.erase(std::ranges::unique(after).begin(), after.end());
      step_of_[job] = static_cast<int>(plan_->steps.size());
      emit_step(work_[job].step);
    }
    // A step that finds sizes has an effect, and so is alone in its wave.
    const int definition = graph_[groups_[wave[0]].anchor].own_definition();
    if (definition >= 0) buffers_.add_place_step(definition);
  }

  void emit(const Order& order) {
    plan_->slots = plan_->arguments + static_cast<int>(plan_->results.size());
    for (BufferId b = 0; b < buffers_.size(); ++b) {
      if (order.in_place[b]) buffers_[b].slot = buffers_[buffers_[b].replaces].slot;
    }
    for (const PendingStep& job : jobs_) {
      for (const PendingStep::Read& read : job.reads) ++buffers_[read.buffer].reads_left;
    }
    for (const auto& [from, to] : last_copies_) ++buffers_[from].reads_left;
    if (std::ranges::count(nesting_.allocated_results, true) > 0) buffers_.add_place_step(-1);
    if (nesting_.definition >= 0) buffers_.add_place_step(nesting_.definition);
    emit_copies(first_copies_);
    for (const std::vector<int>& wave : order.waves) emit_wave(wave, order);
    buffers_.tick();
    begin_commit();
    emit_copies(last_copies_);
    for (size_t job = 0; job < work_.size(); ++job) {
      if (work_[job].kernel != nullptr)
        planning_.kernels.await(plan_->steps[step_of_[job]], *work_[job].kernel);
    }
    for (const runtime::Step& step : plan_->steps) plan_->cycles += step.cycles;
    buffers_.allocate(nesting_.repeats);
  }

  const ir::Graph& graph_;
  Planning& planning_;
  Nesting nesting_;
  std::vector<Group> groups_;
  std::shared_ptr<runtime::Plan> plan_ = std::make_shared<runtime::Plan>();
  BufferTable buffers_;
  std::vector<int> producer_;
  std::map<int, int> definers_;  ///< The group that makes each definition.
  /// For each node, the group of each use, in order. A result is a use after all groups.
  std::vector<std::vector<int>> users_;
  /// For each group, those that must have read a buffer before it takes that over.
  std::vector<std::vector<int>> awaited_readers_;
  std::vector<PendingStep> jobs_;
  std::vector<Work> work_;
  std::vector<int> step_of_;
  Copies first_copies_;
  Copies last_copies_;
};

}  // namespace

std::shared_ptr<runtime::Plan> make_plan(ir::GraphPtr graph, const std::vector<ir::Alias>& aliases,
                                         Planning& planning, Nesting nesting) {
  graph = passes::optimize(
      std::move(graph), planning.passes,
      {.in_tile = nesting.in_tile, .gives_final_results = nesting.gives_final_results});
  return Planner(*graph, aliases, planning, std::move(nesting)).run();
}

}  // namespace headrace::engine
