#pragma once

// The buffers of one plan: which node each holds, when it is in use, and where it lies.
//
// A buffer whose size is known when the plan starts lies in the plan's frame. One whose size is
// found on the way gets its memory from the PlaceStep that follows the definition of that size.

#include <map>

#include "engine/plan/order.h"
#include "engine/plan/planner.h"

namespace headrace::engine {

/// Until the order is settled, steps name buffers in place of slots.
struct PlannedBuffer {
  ir::Type type;
  ConstantPtr constant = {};
  runtime::Slot slot = -1;  ///< Set from the start for arguments and results.
  /// Set if it is a tensor of its own: a result that the plan allocates, or an adopted one.
  int holder = -1;
  /// Whether a step allocates it. Such a buffer is never written again.
  bool is_adopted = false;
  /// The parameter's buffer that it should overwrite, or -1.
  BufferId replaces = -1;
  int first = -1;
  int last = -1;
  int reads_left = 0;
  BufferId successor_of = -1;  ///< The buffer whose memory this one takes over.
};

class BufferTable {
 public:
  BufferTable(const ir::Graph& graph, runtime::Plan& plan, Planning& planning)
      : graph_(graph), plan_(plan), planning_(planning), buffer_of_(graph.size(), -1) {}

  BufferId add(PlannedBuffer buffer);
  BufferId add_adopted(const ir::Type& type);
  PlannedBuffer& operator[](BufferId id) { return buffers_[id]; }
  BufferId size() const { return static_cast<BufferId>(buffers_.size()); }

  /// The buffer that holds a node. It is added if there is none yet.
  BufferId of(ir::Id id);
  /// The same for a stored node, or else -1.
  BufferId& assigned(ir::Id id) { return buffer_of_[id]; }
  runtime::Operand operand(BufferId id, const ir::Type& type);
  runtime::Held held(BufferId id) { return {operand(id, buffers_[id].type), buffers_[id].holder}; }
  bool is_temporary(const PlannedBuffer& buffer) const;

  /// Moves on to the next wave of steps.
  void tick() { ++time_; }
  /// The slot of a buffer that a step uses at the present time.
  runtime::Slot use(BufferId id);
  /// Appends the step that places what a definition sizes. With -1, it places the results that the
  /// plan allocates although their sizes are known from its start.
  void add_place_step(int definition);
  /// Lays out the frame, and fills in those steps. A plan that `repeats` keeps its memory.
  void allocate(bool repeats);

 private:
  struct Placing {
    size_t step;
    int time;
  };
  runtime::PlaceStep& step_of(const Placing& placing);
  /// Gives the end of the block.
  Extent lay_out_block(const std::vector<const PlannedBuffer*>& buffers, int64_t start,
                       std::vector<runtime::Placed>& placed);
  void release_after(int holder, int last_use);

  const ir::Graph& graph_;
  runtime::Plan& plan_;
  Planning& planning_;
  std::vector<PlannedBuffer> buffers_;
  std::vector<BufferId> buffer_of_;
  std::map<int, Placing> placings_;  ///< By definition.
  std::map<int, Placing> placings_by_time_;
  int time_ = 0;
};

}  // namespace headrace::engine
