// The schedule of a scatter. Updates may name one row twice and must be combined in order, so each
// element of the result belongs to one task, which gives it all of its updates. How the elements
// are dealt out therefore changes no result.

#include "tile/schedule_scatter.h"

#include <algorithm>
#include <bit>

#include "tile/math.h"

namespace headrace::tile {
namespace {

/// A task that owns columns reads runs of at least this many bytes, which the CPU prefetches.
constexpr int64_t kLeastRunBytes = 4096;
/// A task that owns rows reads every index, which a row of less than a cache line does not repay.
constexpr int64_t kLeastRowBytes = 64;
/// It lists its own among so many updates at a time.
constexpr int64_t kListed = 256;
/// A row of up to so many registers is short.
constexpr int64_t kMostRegisters = 8;

class Scatter {
 public:
  explicit Scatter(Emitter& emitter)
      : emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().anchor]),
        rows_(node_.type.shape[0]),
        width_(node_.count / rows_),
        updates_(emitter.graph()[node_.inputs[1]].count) {}

  Scheduled emit() {
    const int64_t threads = emitter_.options().threads;
    const int64_t row_bytes = width_.typical() * size_of(node_.type.dtype);
    const bool suits_rows = threads > 1 && row_bytes >= kLeastRowBytes &&
                            row_bytes < threads * kLeastRunBytes && rows_.typical() >= threads &&
                            updates_.typical() >= threads;
    return suits_rows ? by_rows(threads) : by_columns();
  }

 private:
  Scheduled by_columns() {
    const int64_t columns = kLeastRunBytes / size_of(node_.type.dtype);
    const Expr first = b_.task_begin() * b_.index(columns);
    const Expr end = b_.lesser(b_.task_end() * b_.index(columns), emitter_.count(width_));
    walk_updates(b_.index(0), emitter_.count(updates_), updates_.typical(), {},
                 [&](const Index& update, const Exprs&) {
                   const Expr row = row_of(update);
                   emitter_.when((b_.index(0) <= row) & (row < emitter_.count(rows_)), [&](Expr) {
                     combine(update, row, first, end, std::min(width_.typical(), columns));
                   });
                   return Exprs();
                 });
    return emitter_.finish(ceil_div(width_, columns), emitter_.cycles());
  }

  // A branch on whose row it is would be mispredicted half of the time. So each update is written
  // to a list, which grows only if the row is the task's.
  Scheduled by_rows(int64_t tasks) {
    const Expr share = emitter_.count(ceil_div(rows_, tasks));
    const Expr first = b_.task_begin() * share;
    const Expr end = b_.lesser(b_.task_end() * share, emitter_.count(rows_));
    const int list = emitter_.scratch(DType::I64, kListed);
    b_.loop(b_.index(0), emitter_.count(updates_), b_.index(kListed), [&](Expr start) {
      const Expr stop = b_.lesser(start + b_.index(kListed), emitter_.count(updates_));
      const Exprs listed =
          walk_updates(start, stop, updates_.typical(), {b_.index(0)},
                       [&](const Index& update, const Exprs& count) {
                         const Expr row = row_of(update);
                         b_.store(list, count[0], emitter_.indexer().first(update));
                         return Exprs{count[0] + b_.cast((first <= row) & (row < end), DType::I64)};
                       });
      walk_updates(
          b_.index(0), listed[0], updates_.typical() / tasks, {},
          [&](const Index& place, const Exprs&) {
            const Index update = emitter_.indexer().atom(emitter_.load(list, place), updates_);
            combine(update, row_of(update), b_.index(0), emitter_.count(width_), width_.typical());
            return Exprs();
          });
    });
    return emitter_.finish(tasks, emitter_.cycles());
  }

  Exprs walk_updates(Expr begin, Expr end, int64_t usual, const Exprs& initial,
                     const Emitter::Body& body) {
    return emitter_.walk(
        {.begin = begin, .end = end, .extent = updates_, .length = static_cast<double>(usual)},
        initial, body);
  }

  Expr row_of(const Index& update) {
    return b_.cast(emitter_.value(node_.inputs[1], update), DType::I64);
  }

  /// Applies columns [first, end) of an update, which are usually `usual`, to a row that exists.
  void combine(const Index& update, Expr row, Expr first, Expr end, int64_t usual) {
    const int native = emitter_.native_lanes(node_.type.dtype);
    const Index base = emitter_.indexer().atom(row, rows_) * width_;
    const auto combine_at = [&](const Index& column) {
      Expr value = emitter_.value(node_.inputs[2], update * width_ + column);
      if (node_.fn != Fn::None) {
        value = compute(node_.fn, {emitter_.load(emitter_.output(0), base + column), value});
      }
      emitter_.store(emitter_.output(0), base + column, value);
      return Exprs();
    };
    const auto walk_columns = [&](Expr begin, Expr stop, const Extent& extent, int64_t length,
                                  int64_t offset) {
      const int lanes =
          std::min(native, static_cast<int>(std::bit_floor(static_cast<uint64_t>(length))));
      emitter_.walk({begin, stop, extent, static_cast<double>(length), lanes}, {},
                    [&](const Index& column, const Exprs&) { return combine_at(column + offset); });
    };
    if (!width_.is_fixed() || width_.fixed() > kMostRegisters * native)
      return walk_columns(first, end, width_, usual, 0);
    // The next update often names the same row, and its load would wait long for a masked store. So
    // a short row, which one task owns whole, is cut into ever narrower vectors.
    for (int64_t done = 0; done < width_.fixed();) {
      const int64_t rest = width_.fixed() - done;
      const int64_t piece = rest >= native
                                ? rest / native * native
                                : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rest)));
      walk_columns(b_.index(0), b_.index(piece), piece, piece, done);
      done += piece;
    }
  }

  Emitter& emitter_;
  Builder& b_;
  const ir::Node& node_;
  Extent rows_;
  Extent width_;
  Extent updates_;
};

}  // namespace

Scheduled emit_scatter(Emitter& emitter) { return Scatter(emitter).emit(); }

}  // namespace headrace::tile
