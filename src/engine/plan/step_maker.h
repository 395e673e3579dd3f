#pragma once

// Turns one group into a step of a plan, which names buffers where it will later name slots.

#include "engine/plan/buffers.h"
#include "ir/group.h"

namespace headrace::engine {

inline constexpr double kStepCycles = 20;

/// A group's step, and what must run just before it.
struct Work {
  runtime::Step step;
  /// The copies that fill the buffers which it updates in place.
  std::vector<std::pair<BufferId, BufferId>> copies;
  /// Gives the result in those calls in which the step is skipped because an input is empty.
  std::optional<runtime::Step> fill;
  const tile::Scheduled* kernel = nullptr;
  /// Whether it leaves threads idle, and so may share the pool with other such steps.
  bool is_narrow = false;
};

/// Whether a step allocates this result of an Extern, While or Case itself.
bool is_adopted(const ir::Node& node, const ir::Type& result);
/// Whether a step may raise an error, or be cancelled halfway, so that it must not work in a
/// variable.
bool can_fail(const ir::Graph& graph, const ir::Group& group);
/// Applies `f` to every slot that a step names.
void for_each_slot(runtime::Step& step, const std::function<void(runtime::Slot&)>& f);

class StepMaker {
 public:
  StepMaker(const ir::Graph& graph, runtime::Plan& plan, BufferTable& buffers, Planning& planning,
            const Nesting& nesting)
      : graph_(graph), plan_(plan), buffers_(buffers), planning_(planning), nesting_(nesting) {}

  /// `state` has the buffer of each state of a loop, or operand of a branch, that is updated in
  /// place, and -1 for the others.
  void make(const ir::Group& group, const std::vector<BufferId>& state, Work& work);

 private:
  void make_kernel(const ir::Group& group, Work& work);
  void make_loop(const ir::Group& group, const std::vector<BufferId>& state, Work& work);
  void make_call(const ir::Node& node, const std::vector<BufferId>& outputs, Work& work);
  void make_case(const ir::Node& node, const std::vector<BufferId>& state,
                 const std::vector<BufferId>& outputs, Work& work);
  void make_tiled(const ir::Node& node, const std::vector<BufferId>& outputs, Work& work);
  /// Has the step skipped in the calls in which its tensors are empty.
  void skip_if_empty(const ir::Group& group, Work& work);

  /// A buffer for each result of the group's anchor, even one that nothing reads. `given` has those
  /// that exist already.
  std::vector<BufferId> outputs_of(const ir::Group& group, std::vector<BufferId> given = {});
  std::vector<BufferId> buffers_of(std::span<const ir::Id> ids);
  runtime::Finding finding_of(const ir::Node& node, const std::vector<BufferId>& outputs);
  runtime::CallStep call_of(Routine routine, std::span<const ir::Id> inputs);
  BufferId add_bytes(const Extent& bytes) { return buffers_.add({{DType::U8, {bytes}}}); }
  Size size_of(const Extent& extent) { return planning_.sizes.size_of(extent); }

  const ir::Graph& graph_;
  runtime::Plan& plan_;
  BufferTable& buffers_;
  Planning& planning_;
  const Nesting& nesting_;
};

}  // namespace headrace::engine
