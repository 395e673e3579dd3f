#pragma once

#include <functional>
#include <map>

#include "tile/index.h"
#include "tile/schedule.h"

namespace headrace::tile {

/// Emits the code that computes any element of any node of a group. Schedules supply the loops.
class Emitter {
 public:
  /// The spaces that schedules walk. A Reduce's is its node's id.
  static constexpr int kOutputSpace = -1;
  static constexpr int kDepthSpace = -2;
  static constexpr int kUnrolled = 0;

  Emitter(const IsolatedGroup& subject, const Options& options, Spaces& spaces);

  const ir::Graph& graph() const { return graph_; }
  const ir::Group& group() const { return group_; }
  const Options& options() const { return options_; }
  Builder& builder() { return builder_; }
  Indexer& indexer() { return indexer_; }
  Spaces& spaces() { return spaces_; }
  /// The lanes of `dtype` in one register, counting narrow types as 32 bits.
  int native_lanes(DType dtype) const;

  /// A loop bound or a block size.
  Expr count(const Extent& value) { return builder_.size(value); }

  int bind(Binding binding, DType dtype);
  int scratch(DType dtype, const Extent& elements);
  int output(int index);

  /// Elements of a node. A scalar stands for all lanes.
  Expr value(ir::Id id, const Index& index);
  /// Tells `value` what a node that a schedule computes itself is.
  void define(ir::Id id, const Index& index, Expr value);
  /// Computes a Reduce at several positions in one pass over its terms, so that they share loads.
  void reduce_together(ir::Id id, const std::vector<Index>& indices);
  /// Prepares a node's value at as many positions as each has lanes. Whatever they read across the
  /// rows of a stored tensor is loaded along the rows, and turned.
  void load_square(ir::Id id, std::vector<Index> indices);
  /// Fetches what lies `ahead` elements past one of a stored node's, which may be out of bounds.
  void prefetch(ir::Id id, const Index& index, const Extent& ahead);
  Expr load(int buffer, const Index& index);
  void store(int buffer, const Index& index, Expr value);
  /// Stores `even` at twice the index, and `odd` beside it. The index's lanes must be adjacent.
  void store_pairs(int buffer, const Index& index, Expr even, Expr odd);
  /// Computes and stores every output of the group at one position.
  void store_outputs(const Index& index);
  /// The clamped start of a DynamicSlice or DynamicUpdate, which may be at most `last`.
  Index start_of(ir::Id start, const Extent& last);

  using Body = std::function<Exprs(const Index& position, const Exprs& carried)>;
  struct Range {
    Expr begin;  ///< A multiple of `lanes`.
    Expr end;
    Extent extent;  ///< The positions are below this.
    double length;  ///< The usual end - begin.
    int lanes = 1;

    std::optional<LoopOrigin> origin = {};
  };
  /// A loop in steps of `lanes`, and a last step under a mask if `extent` leaves one.
  Exprs walk(const Range& range, const Exprs& initial, const Body& body);
  /// Nested loops over `extents[from...]` of a space, the last with `lanes` or kUnrolled. The
  /// position counts from the start of the nest.
  Exprs walk_nest(int space, const Extents& extents, size_t from, int lanes, const Exprs& initial,
                  const Body& body);
  /// Runs `body` if `condition` holds, as Builder::when does.
  void when(Expr condition, const std::function<void(Expr anchor)>& body);
  /// Runs `body` with the lanes from `count` on masked off.
  void with_lanes_below(Expr count, int lanes, const std::function<void()>& body);

  /// Estimated cycles for one pass through the loops of `walk`.
  double cycles() const { return cycles_ + indexer_.slow_operations(); }
  /// How many loads so far had lanes that were not adjacent.
  int gathers() const { return gathers_; }
  Scheduled finish(const Extent& tasks, double cycles_per_task);

 private:
  struct Place {
    ir::Id id;
    Index index;
  };
  /// A coordinate that may fall outside its axis, made safe to read at.
  struct Bounded {
    Index index;
    Expr inside;  ///< Undefined if it always is.
    bool never = false;
  };

  bool is_stored(ir::Id id) const { return input_of_.contains(id); }
  Place resolve(ir::Id id, Index index);
  Expr load_every_other(int buffer, const Index& index);
  Expr compute_node(ir::Id id, const Index& index);
  Expr scalar_constant(const ir::Node& node);
  Expr padded(const ir::Node& node, const Index& index);
  Expr concatenated(const ir::Node& node, const Index& index);
  Expr gathered(const ir::Node& node, const Index& index);
  Expr drawn(const ir::Node& node, const Index& index);
  Expr identity_of(const ir::Node& reduce);
  Expr reduced(ir::Id id, const Index& index);
  Exprs sum_in_blocks(int space, const Extents& loops, int lanes, Expr zero, const Body& add_term);
  Expr accumulate(const ir::Node& reduce, Expr total, const Index& index);
  Bounded bounded(const Index& coordinate, const Extent& extent, int64_t pitch = 1);
  Expr value_under(Expr condition, ir::Id id, const Index& index);
  Expr both(Expr a, Expr b);
  Expr mask_for(const Index& index) const { return indexer_.lanes(index) > 1 ? mask_ : Expr(); }
  Expr charged(Expr result, double instructions);

  const ir::Graph& graph_;
  const ir::Group& group_;
  const std::vector<InputFacts>& input_facts_;
  const Options& options_;
  Spaces& spaces_;
  Builder builder_;
  Indexer indexer_;
  std::vector<Binding> bindings_;
  std::map<ir::Id, int> input_of_;
  std::map<std::tuple<ir::Id, Index, Id>, Expr> values_;
  std::map<std::tuple<Index, Index, int64_t>, Bounded> bounds_;
  std::map<std::pair<ir::Id, Index>, Index> starts_;
  Expr mask_;
  std::vector<double> trips_ = {1};  ///< How often each open loop's body runs.
  double cycles_ = 0;
  int gathers_ = 0;
  int64_t unrolled_ = 1;
};

/// Builds a kernel with `emit`, again and again until its loops need no more cuts.
Scheduled settle(const IsolatedGroup& subject, const Options& options,
                 const std::function<Scheduled(Emitter&)>& emit);

}  // namespace headrace::tile
