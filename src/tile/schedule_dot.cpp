// Matrix products. A task is a block of rows by a block of columns; within it a tile of the result
// stays in registers over one block of the depth. The left operand is read in place through any
// views, so a convolution is a product whose depth is several loops.

#include <algorithm>

#include "tile/blocking.h"
#include "tile/emitter.h"

namespace headrace::tile {
namespace {

using ir::Node;

constexpr int64_t kTileRows = 6;
constexpr int64_t kManyRows = 48;
constexpr int64_t kShortDepth = 256;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kRowsHidingMisses = 2048;
// How many tiles are taken to share the prefetching of a panel, if their number is open.
constexpr int64_t kFewTiles = 2;
// The CPU does not foresee the jump from one row of a copy to the next, so it is told this early.
constexpr int64_t kRowsAhead = 12;

// Swaps the off-diagonal blocks of a square of vectors, at each block size in turn.
void transpose(Exprs& square) {
  const int side = static_cast<int>(square.size());
  for (int block = side / 2; block > 0; block /= 2) {
    std::vector<int> upper;
    std::vector<int> lower;
    for (int lane = 0; lane < side; ++lane) {
      upper.push_back((lane & block) == 0 ? lane : side + lane - block);
      lower.push_back(upper.back() + block);
    }
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      const Expr a = square[row];
      const Expr b = square[row + block];
      square[row] = a.builder->shuffle(a, b, upper);
      square[row + block] = a.builder->shuffle(a, b, lower);
    }
  }
}

/// Whether a node, and every view between it and its source, has fixed extents.
bool has_fixed_view(const ir::Graph& graph, ir::Id id) {
  if (!graph[id].type.shape.is_fixed()) return false;
  return id == ir::source_of(graph, id) || has_fixed_view(graph, graph[id].inputs[0]);
}

class DotSchedule {
 public:
  DotSchedule(Emitter& emitter, Right right)
      : e_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().anchor]),
        right_(right == Right::Turned ? Right::Copied : right),
        turned_(right == Right::Turned),
        dtype_(node_.type.dtype),
        batches_(node_.type.shape[0]),
        m_(node_.type.shape[1]),
        n_(node_.type.shape[2]),
        k_(emitter.graph()[node_.inputs[0]].type.shape[2]),
        lanes_(emitter.native_lanes(dtype_)),
        depth_loops_(emitter.spaces().loops(Emitter::kDepthSpace, k_)),
        cut_(choose_blocking(
            {batches_, m_, n_, depth_loops_, static_cast<int64_t>(size_of(dtype_)), lanes_, right_},
            emitter.options())) {}

  Scheduled emit() {
    sums_ = e_.scratch(dtype_, has_depth_blocks()
                                   ? cut_.block_tiles * cut_.height * cut_.block_strips * cut_.width
                                   : cut_.height * cut_.width);
    if (right_ == Right::Copied)
      panels_ =
          e_.scratch(dtype_, cut_.block_strips * cut_.width * cut_.block_depth * cut_.depth_period);
    if (right_ == Right::Packed) panels_ = e_.bind({Binding::Role::Packed, cut_.panel}, dtype_);
    const Extent column_blocks = ceil_div(cut_.strips, cut_.block_strips);
    const Extent tasks = batches_ * cut_.row_blocks * column_blocks;
    const Extent blocks_in_group = cut_.row_blocks / cut_.row_groups;
    // Neighbouring tasks go to one thread: a group of rows, column block by column block.
    b_.loop(b_.task_begin(), b_.task_end(), one(), [&](Expr task) {
      const auto [rest, within] = split(task, blocks_in_group);
      const auto [outer, column] = split(rest, column_blocks);
      auto [batch, group] = split(outer, cut_.row_groups);
      if (right_ == Right::Packed) std::tie(group, batch) = split(outer, batches_);
      batch_ = e_.indexer().atom(batch, batches_);
      tile_range_ =
          even_part(group * e_.count(blocks_in_group) + within, cut_.row_blocks, cut_.tiles);
      strip_range_ = block(column, cut_.block_strips, cut_.strips);
      b_.loop(zero(), has_depth_blocks() ? e_.count(cut_.depth_blocks) : one(), one(),
              [&](Expr number) { emit_block(number); });
    });
    return e_.finish(tasks, cut_.task_cycles);
  }

  bool right_is_scattered() const { return right_is_scattered_; }

 private:
  struct Span {
    Expr begin;
    Expr end;
  };

  bool has_depth_blocks() const { return !cut_.depth_blocks.is(1); }
  Expr zero() { return b_.index(0); }
  Expr one() { return b_.index(1); }
  Expr lesser(Expr a, Expr b) { return b_.apply(Fn::Min, {a, b}); }
  std::pair<Expr, Expr> split(Expr x, const Extent& divisor) {
    const Expr by = e_.count(divisor);
    const Expr quotient = b_.divide(x, by);
    return {quotient, x - quotient * by};
  }
  Span block(Expr number, const Extent& length, const Extent& total) {
    const Expr size = e_.count(length);
    return {number * size, lesser(number * size + size, e_.count(total))};
  }

  Span even_part(Expr number, const Extent& parts, const Extent& total) {
    const Expr size = e_.count(total);
    const Expr count = e_.count(parts);
    return {b_.divide(number * size, count), b_.divide(number * size + size, count)};
  }

  /// The loops over the current block of the depth.
  Exprs walk_depth(const Exprs& initial, int lanes, const Emitter::Body& body, size_t level = 0,
                   const Index& outer = {}) {
    if (level == depth_loops_.size()) return body(outer, initial);
    const Extent& extent = depth_loops_[level];
    const Extent period = strides_of(depth_loops_)[level];
    const bool blocked = level == 0 && has_depth_blocks();
    const Emitter::Range range{.begin = blocked ? depth_range_.begin : zero(),
                               .end = blocked ? depth_range_.end : e_.count(extent),
                               .extent = extent,
                               .length = 1,
                               .lanes = level + 1 == depth_loops_.size() ? lanes : 1,
                               .origin = LoopOrigin{Emitter::kDepthSpace, period}};
    return e_.walk(range, initial, [&](const Index& position, const Exprs& carried) {
      return walk_depth(carried, lanes, body, level + 1, outer + position * period);
    });
  }

  /// `lanes` columns of the right operand, from `column`, at one depth.
  Expr read_right(const Index& depth, const Index& columns, Expr column, int lanes) {
    const int gathers = e_.gathers();
    Expr result;
    const auto read = [&] {
      result = b_.splat(e_.value(node_.inputs[1], (batch_ * k_ + depth) * n_ + columns), lanes);
    };
    if (cut_.ragged) {
      e_.with_lanes_below(columns_end_ - column, lanes, read);
    } else {
      read();
    }
    right_is_scattered_ = right_is_scattered_ || e_.gathers() > gathers;
    return result;
  }

  /// Where a strip's panel would have depth zero, in the scratch copy.
  Expr copied_panel(Expr strip) {
    const Expr first_depth = depth_range_.begin * e_.count(cut_.depth_period);
    return ((strip - strip_range_.begin) * e_.count(cut_.block_depth * cut_.depth_period) -
            first_depth) *
           b_.index(cut_.width);
  }

  // Reads squares along the depth, and transposes them in registers.
  void turn_panel(Expr first_column, Expr panel) {
    right_is_scattered_ = !exact_quotient(depth_loops_.back(), lanes_) && depth_loops_.size() > 1;
    if (right_is_scattered_) return;
    const Expr last_column = e_.count(n_ - 1);
    const int gathers = e_.gathers();
    b_.loop(zero(), b_.index(cut_.width), b_.index(lanes_), [&](Expr offset) {
      std::vector<Index> columns;
      columns.reserve(lanes_);
      for (int c = 0; c < lanes_; ++c)
        columns.push_back(
            e_.indexer().atom(lesser(first_column + offset + b_.index(c), last_column), n_));
      walk_depth({}, lanes_, [&](const Index& depth, const Exprs&) {
        Exprs square;
        for (const Index& column : columns)
          square.push_back(
              b_.splat(e_.value(node_.inputs[1], (batch_ * k_ + depth) * n_ + column), lanes_));
        transpose(square);
        const Expr at = panel + offset + e_.indexer().first(depth) * b_.index(cut_.width);
        for (int k = 0; k < lanes_; ++k)
          b_.store(panels_, at + b_.index(int64_t{k} * cut_.width), square[k]);
        return Exprs();
      });
    });
    right_is_scattered_ = e_.gathers() > gathers;
  }

  // The strips of one row are copied together, since they are neighbours in memory.
  void copy_panels() {
    const auto for_each_strip = [&](const std::function<void(Expr column, Expr panel)>& visit) {
      b_.loop(strip_range_.begin, strip_range_.end, one(),
              [&](Expr strip) { visit(strip * b_.index(cut_.width), copied_panel(strip)); });
    };
    if (turned_) return for_each_strip([&](Expr column, Expr panel) { turn_panel(column, panel); });
    walk_depth({}, 1, [&](const Index& depth, const Exprs&) {
      for_each_strip([&](Expr column, Expr panel) {
        const Index columns = e_.indexer().run(column, cut_.width, n_, cut_.width);
        b_.store(panels_, panel + e_.indexer().first(depth) * b_.index(cut_.width),
                 read_right(depth, columns, column, cut_.width));
        e_.prefetch(node_.inputs[1], (batch_ * k_ + depth) * n_ + columns, n_ * kRowsAhead);
      });
      return Exprs();
    });
  }

  void emit_block(Expr number) {
    columns_end_ = e_.count(n_);
    depth_range_ = block(number, cut_.block_depth, depth_loops_[0]);
    if (right_ == Right::Copied) copy_panels();
    b_.loop(tile_range_.begin, tile_range_.end, one(), [&](Expr tile) {
      b_.loop(strip_range_.begin, strip_range_.end, one(),
              [&](Expr strip) { emit_tile(number, tile, strip); });
    });
  }

  /// An open number of rows may be so small that tiles of every height are needed.
  int shortest_tile() const {
    const bool has_many_rows = always_at_most(cut_.height * (cut_.height - 1), m_);
    return m_.is_fixed() || has_many_rows ? cut_.height - 1 : 1;
  }

  // Some tiles are one row shorter, so that the tiles cover the rows with none to spare.
  void emit_tile(Expr depth_block, Expr tile, Expr strip) {
    const bool mixed = !exact_quotient(m_, cut_.height);
    const Span rows =
        mixed ? even_part(tile, cut_.tiles, m_)
              : Span{tile * b_.index(cut_.height), (tile + one()) * b_.index(cut_.height)};
    Expr sums = zero();
    if (has_depth_blocks()) {
      sums =
          ((tile - tile_range_.begin) * e_.count(cut_.block_strips) + strip - strip_range_.begin) *
          b_.index(int64_t{cut_.height} * cut_.width);
    }
    const auto multiply = [&](int height, Expr anchor) {
      emit_product(depth_block, tile, strip, rows.begin, height, anchor, sums);
    };

    if (mixed) {
      for (int height = cut_.height; height >= shortest_tile(); --height) {
        const Expr is_this_height = b_.apply(Fn::Eq, {rows.end - rows.begin, b_.index(height)});
        e_.when(is_this_height, [&](Expr anchor) { multiply(height, anchor); });
      }
    } else {
      multiply(cut_.height, zero());
    }
    if (finishes_in_registers()) return;
    const auto finish = [&](Expr) { emit_epilogue(rows, strip * b_.index(cut_.width), sums); };
    if (!has_depth_blocks()) return finish(zero());
    e_.when(e_.count(cut_.depth_blocks - 1) <= depth_block, finish);
  }

  /// Where each register's worth of a strip's columns would have depth zero, in the packed weights.
  Exprs packed_columns(Expr strip) {
    const Extent panels = ceil_div(n_, cut_.panel);
    const Expr panel_size = e_.count(k_ * cut_.panel);
    const Expr first = e_.indexer().first(batch_) * e_.count(panels);
    Exprs starts;
    for (int column = 0; column < cut_.width; column += lanes_) {
      Expr panel = strip * b_.index(cut_.width / cut_.panel) + b_.index(column / cut_.panel);
      if (column >= cut_.panel) panel = lesser(panel, e_.count(panels - 1));
      starts.push_back(column % cut_.panel == 0 ? (first + panel) * panel_size
                                                : starts.back() + b_.index(lanes_));
    }
    return starts;
  }

  /// Weights come from memory. The tiles of a block each fetch a part of the next block's panel.
  std::function<void(Expr)> prefetcher(Expr depth_block, Expr tile, Expr panel) {
    const int64_t bytes = (k_ * n_ * batches_).typical() * static_cast<int64_t>(size_of(dtype_));
    // Weights that stay in the core's own cache for many blocks of rows are missed only once.
    const bool stays =
        bytes <= e_.options().target.l2_bytes / 2 && always_at_most(kRowsHidingMisses, m_);
    if (right_ != Right::Packed || cut_.height < 4 || bytes < e_.options().target.l1_bytes || stays)
      return [](Expr) {};
    const Extent depth = cut_.block_depth * cut_.depth_period;
    const Expr first_depth = depth_range_.begin * e_.count(cut_.depth_period);
    const Expr next = b_.select(depth_block < e_.count(cut_.depth_blocks - 1),
                                (first_depth + e_.count(depth)) * b_.index(cut_.panel),
                                e_.count(cut_.block_strips * k_ * cut_.panel));
    const Expr step = e_.count(ceil_div(cut_.panel, cut_.block_tiles));
    const Expr base =
        panel + next + ((tile - tile_range_.begin) * e_.count(depth) - first_depth) * step;
    const int64_t line = kCacheLine / static_cast<int64_t>(size_of(dtype_));
    const int64_t tiles = cut_.block_tiles.is_fixed() ? cut_.block_tiles.fixed() : kFewTiles;
    const int64_t lines = ceil_div(ceil_div(cut_.panel, tiles), line);
    return [this, base, step, line, lines](Expr at) {
      for (int64_t i = 0; i < lines; ++i)
        b_.prefetch(panels_, base + at * step + b_.index(i * line));
    };
  }

  /// Whether every load of the left operand depends on the depth, and so stays in the loop over it.
  bool left_loads_follow_depth() const {
    for (ir::Id id = node_.inputs[0];; id = e_.graph()[id].inputs[0]) {
      const Node& node = e_.graph()[id];
      if (node.prim == ir::Prim::Param) return !k_.is(1);
      if (node.prim == ir::Prim::Reshape) continue;
      if (node.prim != ir::Prim::View) return false;
      for (size_t i = 0; i < node.type.shape.size(); ++i) {
        const bool repeats = node.view().axis[i] < 0 || node.view().step[i] == 0;
        if (repeats && !node.type.shape[i].is(1)) return false;
      }
    }
  }

  /// A load of a row that this tile lacks must not be hoisted out of the test of its height, so any
  /// that could be depends on `anchor`. Addresses alone are better hoisted.
  void emit_product(Expr depth_block, Expr tile, Expr strip, Expr first_row, int height,
                    Expr anchor, Expr sums) {
    const int registers = cut_.width / lanes_;
    std::vector<Index> rows;
    rows.reserve(height);
    const Index anchored_top = e_.indexer().atom(first_row + anchor, m_ - height + 1);
    const Index top =
        left_loads_follow_depth() ? e_.indexer().atom(first_row, m_ - height + 1) : anchored_top;
    for (int r = 0; r < height; ++r) rows.push_back((batch_ * m_ + top + r) * k_);
    Exprs starts = right_ == Right::Packed ? packed_columns(strip) : Exprs();
    std::vector<Index> columns;
    for (int c = 0; right_ != Right::Packed && c < registers; ++c) {
      const Expr origin = right_ == Right::Copied ? (c == 0 ? copied_panel(strip) : starts[0])
                                                  : strip * b_.index(cut_.width);
      starts.push_back(origin + b_.index(int64_t{c} * lanes_));
      if (right_ == Right::InPlace)
        columns.push_back(e_.indexer().run(starts[c], lanes_, n_, lanes_));
    }
    const auto prefetch = prefetcher(depth_block, tile, starts[0]);

    // The loop is not unrolled: that gains nothing measurable, and leads LLVM to spill the tile.
    const Expr nothing = b_.splat(b_.literal(dtype_, 0), lanes_);
    const Exprs totals = walk_depth(
        Exprs(static_cast<size_t>(height) * registers, nothing), 1,
        [&](const Index& depth, Exprs next) {
          const Expr at = e_.indexer().first(depth);
          Exprs right;
          for (int c = 0; c < registers; ++c) {
            right.push_back(
                right_ == Right::InPlace
                    ? read_right(depth, columns[c], starts[c], lanes_)
                    : b_.load(panels_,
                              starts[c] +
                                  at * b_.index(right_ == Right::Packed ? cut_.panel : cut_.width),
                              lanes_));
          }
          prefetch(at);
          for (int r = 0; r < height; ++r) {
            const Expr left = e_.value(node_.inputs[0], rows[r] + depth);
            for (int c = 0; c < registers; ++c) {
              Expr& sum = next[r * registers + c];
              sum = is_float(dtype_) ? b_.fma(left, right[c], sum) : sum + left * right[c];
            }
          }
          return next;
        });
    if (finishes_in_registers()) return finish_in_registers(totals, anchored_top, strip);
    for (size_t i = 0; i < totals.size(); ++i) {
      const Expr at = sums + b_.index(static_cast<int64_t>(i) * lanes_);
      Expr total = totals[i];
      if (has_depth_blocks())
        total = total + b_.select(zero() < depth_block, b_.load(sums_, at, lanes_), nothing);
      b_.store(sums_, at, total);
    }
  }

  /// After a short sum, a pass through scratch memory would be a large part of the work. The code
  /// is repeated for each register, so the epilogue must be short too.
  bool finishes_in_registers() const {
    const std::vector<ir::Id>& members = e_.group().members;
    const auto is_light = [&](ir::Id id) {
      const Node& node = e_.graph()[id];
      return &node == &node_ || (node.prim == ir::Prim::Map && ir::cost_of(node.fn) <= 2);
    };
    return !cut_.ragged && always_at_most(k_, kShortDepth) && shortest_tile() == cut_.height - 1 &&
           always_at_most(kManyRows, batches_ * m_) && members.size() <= 8 &&
           std::ranges::all_of(members, is_light);
  }

  void finish_in_registers(const Exprs& totals, const Index& top, Expr strip) {
    const int registers = cut_.width / lanes_;
    // The columns depend on the anchor, so that their loads are not hoisted above the product.
    b_.when(b_.literal(DType::Bool, 1), [&](Expr anchor) {
      const Index columns = e_.indexer().run(strip * b_.index(cut_.width) + anchor, lanes_,
                                             n_ - cut_.width + lanes_, lanes_);
      for (int i = 0; i < std::ssize(totals); ++i) {
        const Index at =
            (batch_ * m_ + top + i / registers) * n_ + columns + int64_t{i % registers} * lanes_;
        e_.define(e_.group().anchor, at, totals[i]);
        e_.store_outputs(at);
      }
    });
  }

  void emit_epilogue(Span rows, Expr first_column, Expr sums) {
    const auto finish_rows = [&](Expr column, int lanes) {
      const Index columns = e_.indexer().run(column, lanes, n_, lanes_);
      b_.loop(rows.begin, rows.end, one(), [&](Expr row) {
        const Index at = (batch_ * m_ + e_.indexer().atom(row, m_)) * n_ + columns;
        Expr total = b_.load(
            sums_, sums + (column - first_column) + (row - rows.begin) * b_.index(cut_.width),
            lanes);
        if (node_.count.is(1)) total = b_.shuffle(total, total, {0});
        e_.define(e_.group().anchor, at, total);
        e_.store_outputs(at);
      });
    };
    const int lanes = cut_.panel % (2 * lanes_) == 0 ? 2 * lanes_ : lanes_;
    const Expr end = lesser(first_column + b_.index(cut_.width), columns_end_);
    const Expr whole = cut_.ragged ? first_column + b_.divide(end - first_column, b_.index(lanes)) *
                                                        b_.index(lanes)
                                   : first_column + b_.index(cut_.width);
    if (!always_at_most(n_, lanes - 1)) {
      b_.loop(first_column, whole, b_.index(lanes),
              [&](Expr column) { finish_rows(column, lanes); });
    }
    if (!cut_.ragged || exact_quotient(n_, lanes)) return;
    b_.loop(whole, end, b_.index(lanes_), [&](Expr column) {
      e_.with_lanes_below(end - column, lanes_, [&] { finish_rows(column, lanes_); });
    });
  }

  Emitter& e_;
  Builder& b_;
  const Node& node_;
  Right right_;
  bool turned_;
  DType dtype_;
  Extent batches_, m_, n_, k_;
  int lanes_;
  Extents depth_loops_;
  Blocking cut_;

  int sums_ = -1;
  int panels_ = -1;
  Index batch_;
  Span tile_range_, strip_range_, depth_range_;
  Expr columns_end_;
  bool right_is_scattered_ = false;
};

}  // namespace

Scheduled schedule_dot(const IsolatedGroup& subject, const Options& options) {
  const ir::Graph& graph = *subject.graph;
  const Node& node = graph[subject.group.anchor];
  const Node& source = graph[ir::source_of(graph, node.inputs[1])];
  const bool is_weight = source.prim == ir::Prim::Param
                             ? subject.inputs[source.position()].is_constant
                             : source.prim == ir::Prim::Constant;
  bool scattered = false;
  const auto attempt = [&](Right right) {
    return settle(subject, options, [&](Emitter& emitter) {
      DotSchedule schedule(emitter, right);
      Scheduled scheduled = schedule.emit();
      scattered = schedule.right_is_scattered();
      return scheduled;
    });
  };
  if (is_weight && has_fixed_view(graph, node.inputs[1]) &&
      graph[node.inputs[1]].size() <= source.size())
    return attempt(Right::Packed);
  // A copy pays when many tiles read it, unless the operand's rows are close together anyway.
  const Extent& m = node.type.shape[1];
  const bool compact = always_at_most(node.type.shape[2] * size_of(node.type.dtype), 512);
  if (m.is_fixed() ? m <= 2 * kTileRows || (compact && m <= 8 * kTileRows) : compact) {
    Scheduled in_place = attempt(Right::InPlace);
    if (!scattered) return in_place;
  }
  Scheduled copied = attempt(Right::Copied);
  if (!scattered) return copied;
  Scheduled turned = attempt(Right::Turned);
  return scattered ? std::move(copied) : std::move(turned);
}

}  // namespace headrace::tile
