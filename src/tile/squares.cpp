#include "tile/squares.h"

#include <algorithm>

namespace headrace::tile {
namespace {

using ir::Node;
using ir::Prim;

constexpr int kLongestSide = 8;
// The rows of a task. It reads this many neighbouring elements at once, and so whole cache lines.
constexpr int64_t kRowsInTask = 32;
// The steps are repeated for each row of a square, in the units of ir::cost_of.
constexpr int kLargestRepeated = 16;
// A smaller tensor does not repay the longer code.
constexpr int64_t kFewestElements = 4096;

/// The positions as [outer, rows, between, columns], where the source's elements lie side by side
/// along the rows.
struct Layout {
  Extent rows;
  Extent between;
  Extent columns;
};

std::optional<Layout> layout_of(const ir::Graph& graph, const Node& view, int side) {
  const ir::Strided strided = ir::strided_of(graph, view);
  const size_t rank = strided.extents.size();
  for (size_t axis = 0; axis + 1 < rank; ++axis) {
    if (!strided.strides[axis].is(1) || strided.strides.back().is(0)) continue;
    Layout layout{strided.extents[axis], 1, strided.extents.back()};
    for (size_t inner = axis + 1; inner + 1 < rank; ++inner)
      layout.between *= strided.extents[inner];
    if (layout.rows.typical() >= side && layout.columns.typical() >= side) return layout;
  }
  return std::nullopt;
}

Scheduled emit_squares(Emitter& e, const Extent& size, const Layout& layout, int side) {
  Builder& b = e.builder();
  const Extent& rows = layout.rows;
  const Extent& columns = layout.columns;
  const Extent pitch = layout.between * columns;
  const Extent blocks = ceil_div(rows, kRowsInTask);
  const Extent tasks = size / (rows * columns) * blocks;
  const auto typical = [](const Extent& extent) { return static_cast<double>(extent.typical()); };
  const Emitter::Range all{
      .begin = b.task_begin(), .end = b.task_end(), .extent = tasks, .length = 1};
  e.walk(all, {}, [&](const Index& task, const Exprs&) {
    const auto [plane, block] = e.indexer().divide(task, blocks);
    const auto [outer, between] = e.indexer().divide(plane, layout.between);
    const Index origin = outer * (rows * pitch) + between * columns;
    const Expr top = e.indexer().first(block) * b.index(kRowsInTask);
    const Expr bottom = b.apply(Fn::Min, {top + b.index(kRowsInTask), e.count(rows)});
    const Expr whole_rows = bottom & b.index(-side);
    const Extent whole_columns = columns / side * side;
    const double height = std::min<double>(kRowsInTask, typical(rows));

    const Emitter::Range across{.begin = b.index(0),
                                .end = e.count(whole_columns),
                                .extent = whole_columns,
                                .length = typical(columns),
                                .lanes = side};
    e.walk(across, {}, [&](const Index& column, const Exprs&) {
      const Emitter::Range down{.begin = b.divide(top, b.index(side)),
                                .end = b.divide(bottom, b.index(side)),
                                .extent = rows / side,
                                .length = height / side};
      return e.walk(down, {}, [&](const Index& square, const Exprs&) {
        std::vector<Index> positions(side, origin + square * (side * pitch) + column);
        for (int row = 0; row < side; ++row) positions[row].offset += row * pitch;
        for (ir::Id output : e.group().outputs) e.load_square(output, positions);
        for (const Index& position : positions) e.store_outputs(position);
        return Exprs();
      });
    });
    if (exact_quotient(rows, side) && exact_quotient(columns, side)) return Exprs();

    // What the squares leave: the end of each row, and the last few rows.
    const Emitter::Range down{.begin = top, .end = bottom, .extent = rows, .length = height};
    return e.walk(down, {}, [&](const Index& row, const Exprs&) {
      const Expr is_begun = e.indexer().first(row) < whole_rows;
      const Emitter::Range rest{.begin = b.select(is_begun, e.count(whole_columns), b.index(0)),
                                .end = e.count(columns),
                                .extent = columns,
                                .length = 1.0 * side};
      return e.walk(rest, {}, [&](const Index& column, const Exprs&) {
        e.store_outputs(origin + row * pitch + column);
        return Exprs();
      });
    });
  });
  return e.finish(tasks, e.cycles() + typical(size) / typical(tasks) / 4);
}

}  // namespace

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

std::optional<Scheduled> schedule_squares(const IsolatedGroup& subject, const Options& options) {
  const ir::Graph& graph = *subject.graph;
  const Extent& size = graph[subject.group.anchor].count;
  int side = kLongestSide;
  int cost = 0;
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.prim == Prim::Random) return std::nullopt;
    if (node.prim == Prim::Map) cost += std::max(ir::cost_of(node.fn), 1);
    if (node.prim == Prim::Concat || node.prim == Prim::Pad)
      cost += 4 * static_cast<int>(node.inputs.size());
    if (node.count.is(size))
      side =
          std::min(side, options.target.vector_bytes / static_cast<int>(size_of(node.type.dtype)));
  }
  if (subject.group.kind != ir::Group::Kind::Loop || cost > kLargestRepeated ||
      size.typical() < kFewestElements)
    return std::nullopt;
  for (ir::Id id = 0; id < graph.size(); ++id) {
    if (graph[id].prim != Prim::View || !graph[id].count.is(size)) continue;
    if (const std::optional<Layout> layout = layout_of(graph, graph[id], side)) {
      return settle(subject, options,
                    [&](Emitter& emitter) { return emit_squares(emitter, size, *layout, side); });
    }
  }
  return std::nullopt;
}

}  // namespace headrace::tile
