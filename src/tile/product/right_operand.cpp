#include "tile/product/right_operand.h"

#include <cmath>

#include "tile/squares.h"

namespace headrace::tile {
namespace {

using ir::Nibbles;

constexpr int64_t kCacheLine = 64;
constexpr int64_t kRowsHidingMisses = 2048;
// How many tiles are taken to share the prefetching of a panel, if their number is open.
constexpr int64_t kFewTiles = 2;
// The CPU does not foresee the jump from one row of a copy to the next, so it is told this early.
constexpr int64_t kRowsAhead = 12;

Expr as_float(Expr word) { return word.builder->bitcast(word, DType::F32); }
Expr level_of(Expr bits) {
  return bits.builder->cast(bits.builder->bitcast(bits, DType::I32), DType::F32);
}

/// The weight whose level lies `place` bits up in the first of `words`. The others are its steps.
Expr weight_at(const Exprs& words, Expr place, Nibbles nibbles) {
  Builder& b = *place.builder;
  const Expr level = level_of(b.apply(Fn::Shr, {words[0], place}) & b.literal(DType::U32, 15));
  if (nibbles.steps == Nibbles::Steps::Exact)
    return (level + as_float(words[1])) * as_float(words[2]);
  return b.fma(level, as_float(words[1]),
               as_float(b.apply(Fn::Shl, {words[1], b.literal(DType::U32, 16)})));
}

}  // namespace

Expr weight_in(const Exprs& words, int term, Nibbles nibbles) {
  Builder& b = *words[0].builder;
  const Expr place = b.literal(DType::U32, 4 * term);
  if (nibbles.steps == Nibbles::Steps::Compact || term + 1 == Nibbles::kInWord)
    return weight_at(words, place, nibbles);
  // The level stays where it lies, and the addition of its shift also scales it down, exactly.
  const Expr raised = level_of(words[0] & b.literal(DType::U32, 15 << 4 * term));
  const Expr scale = b.literal(DType::F32, std::ldexp(1.0, -4 * term));
  return b.fma(raised, scale, as_float(words[1])) * as_float(words[2]);
}

RightOperand::RightOperand(const Product& product, Right source)
    : p_(product),
      e_(product.e),
      b_(product.b),
      cut_(product.cut),
      operand_(product.node.inputs[1]),
      rows_(e_.graph()[operand_].type.shape[1]),
      source_(source) {
  if (p_.right == Right::Copied) {
    copy_ = e_.scratch(p_.kernel.sums,
                       cut_.block_strips * cut_.width * cut_.block_depth * cut_.depth_period);
  }
  if (source == Right::Packed || source == Right::Unpacked)
    packed_ = e_.bind({Binding::Role::Packed, cut_.panel, p_.kernel.terms}, p_.kernel.right);
}

// An instruction takes each lane's terms as one word, in which they are as wide as the left ones.
Expr RightOperand::widened(Expr stored) const {
  const MicroKernel& kernel = p_.kernel;
  if (!kernel.instruction) return b_.cast(stored, kernel.sums);
  if (size_of(kernel.right) < size_of(kernel.left)) stored = b_.cast(stored, kernel.left);
  return b_.bitcast(stored, DType::I32);
}

/// The word that holds the level at some depth, and then those of its group's steps.
Exprs RightOperand::words_of(Nibbles nibbles, Expr depth, const RowLoader& load_row) const {
  const Expr group = b_.divide(depth, b_.index(nibbles.group)) * b_.index(nibbles.rows_in_group());
  Exprs words = {
      load_row(group + b_.divide(depth & b_.index(nibbles.group - 1), b_.index(Nibbles::kInWord)))};
  for (int64_t row = nibbles.level_words(); row < nibbles.rows_in_group(); ++row)
    words.push_back(load_row(group + b_.index(row)));
  return words;
}

// The words are loaded anew at each depth, which costs less than the registers to keep them in.
Expr RightOperand::from_nibbles(Nibbles nibbles, Expr depth, const RowLoader& load_row) const {
  const Expr place = b_.apply(Fn::Shl, {depth, b_.index(2)}) & b_.index(28);
  return weight_at(words_of(nibbles, depth, load_row), b_.cast(place, DType::U32), nibbles);
}

/// `lanes` columns from `column`, at one depth.
Expr RightOperand::read_in_place(const Index& depth, const Index& columns, Expr column, int lanes) {
  const int gathers = e_.gathers();
  const auto load_row = [&](const Index& row) {
    return b_.splat(e_.value(operand_, (p_.batch * rows_ + row) * p_.n + columns), lanes);
  };
  Expr result;
  const auto read = [&] {
    result = p_.nibbles
                 ? from_nibbles(*p_.nibbles, e_.indexer().first(depth),
                                [&](Expr row) { return load_row(e_.indexer().atom(row, rows_)); })
                 : widened(load_row(depth));
  };
  if (cut_.ragged) {
    e_.with_lanes_below(p_.columns_end - column, lanes, read);
  } else {
    read();
  }
  is_scattered_ = is_scattered_ || e_.gathers() > gathers;
  return result;
}

/// Where a strip's panel would have depth zero, in the scratch copy.
Expr RightOperand::copied_panel(Expr strip) const {
  const Expr first_depth = p_.depth.begin * e_.count(cut_.depth_period);
  const Expr depth = e_.count(cut_.block_depth * cut_.depth_period);
  return ((strip - p_.strips.begin) * depth - first_depth) * b_.index(cut_.width);
}

// Reads squares along the depth, and transposes them in registers.
void RightOperand::turn_panel(Expr first_column, Expr panel) {
  const int lanes = p_.lanes;
  is_scattered_ =
      p_.nibbles || (!exact_quotient(p_.depth_loops.back(), lanes) && p_.depth_loops.size() > 1);
  if (is_scattered_) return;
  const Expr last_column = e_.count(p_.n - 1);
  const int gathers = e_.gathers();
  b_.loop(p_.zero(), b_.index(cut_.width), b_.index(lanes), [&](Expr offset) {
    std::vector<Index> columns;
    columns.reserve(lanes);
    for (int c = 0; c < lanes; ++c)
      columns.push_back(
          e_.indexer().atom(p_.lesser(first_column + offset + b_.index(c), last_column), p_.n));
    p_.walk_depth({}, lanes, [&](const Index& depth, const Exprs&) {
      Exprs square;
      for (const Index& column : columns) {
        const Expr stored = e_.value(operand_, (p_.batch * p_.k + depth) * p_.n + column);
        square.push_back(widened(b_.splat(stored, lanes)));
      }
      transpose(square);
      const Expr at = panel + offset + e_.indexer().first(depth) * b_.index(cut_.width);
      for (int k = 0; k < lanes; ++k)
        b_.store(copy_, at + b_.index(int64_t{k} * cut_.width), square[k]);
      return Exprs();
    });
  });
  is_scattered_ = e_.gathers() > gathers;
}

void RightOperand::unpack_panel(Expr strip) {
  const Exprs starts = packed_columns(strip);
  // A word at a time, unless a block of the depth may end inside one.
  const bool has_whole_words = !p_.has_depth_blocks() || cut_.depth_period.is(1) ||
                               exact_quotient(cut_.depth_period, Nibbles::kInWord);
  const Expr period = e_.count(cut_.depth_period);
  const Expr step = b_.index(has_whole_words ? Nibbles::kInWord : 1);
  b_.loop(p_.depth.begin * period, p_.depth.end * period, step, [&](Expr depth) {
    const Expr row = copied_panel(strip) + depth * b_.index(cut_.width);
    for (int64_t c = 0; c < p_.vectors(); ++c) {
      const auto put = [&](int64_t term, Expr weights) {
        b_.store(copy_, row + b_.index(term * cut_.width + c * p_.lanes), weights);
      };
      if (!has_whole_words) {
        put(0, from_nibbles(*p_.nibbles, depth, packed_rows(starts[c])));
        continue;
      }
      const Exprs words = words_of(*p_.nibbles, depth, packed_rows(starts[c]));
      for (int term = 0; term < Nibbles::kInWord; ++term)
        put(term, weight_in(words, term, *p_.nibbles));
    }
  });
}

// The strips of one row are copied together, since they are neighbours in memory.
void RightOperand::prepare_block() {
  if (p_.right != Right::Copied) return;
  if (source_ == Right::Unpacked) {
    b_.loop(p_.strips.begin, p_.strips.end, p_.one(), [&](Expr strip) { unpack_panel(strip); });
    return;
  }
  const auto for_each_strip = [&](const std::function<void(Expr column, Expr panel)>& visit) {
    b_.loop(p_.strips.begin, p_.strips.end, p_.one(),
            [&](Expr strip) { visit(strip * b_.index(cut_.width), copied_panel(strip)); });
  };
  if (source_ == Right::Turned)
    return for_each_strip([&](Expr column, Expr panel) { turn_panel(column, panel); });
  p_.walk_depth({}, 1, [&](const Index& depth, const Exprs&) {
    for_each_strip([&](Expr column, Expr panel) {
      const Index columns = e_.indexer().run(column, cut_.width, p_.n, cut_.width);
      b_.store(copy_, panel + e_.indexer().first(depth) * b_.index(cut_.width),
               read_in_place(depth, columns, column, cut_.width));
      if (!p_.nibbles)
        e_.prefetch(operand_, (p_.batch * p_.k + depth) * p_.n + columns, p_.n * kRowsAhead);
    });
    return Exprs();
  });
}

RightOperand::RowLoader RightOperand::packed_rows(Expr start) const {
  return [this, start](Expr row) {
    return b_.load(packed_, start + row * b_.index(cut_.panel), p_.lanes * p_.kernel.terms);
  };
}

/// Where each register's worth of a strip's columns would have depth zero, in the packed weights.
Exprs RightOperand::packed_columns(Expr strip) const {
  const Extent panels = ceil_div(p_.n, cut_.panel);
  const Expr panel_size = e_.count(rows_ * cut_.panel);
  const Expr first = e_.indexer().first(p_.batch) * e_.count(panels);
  Exprs starts;
  for (int column = 0; column < cut_.width; column += p_.lanes) {
    Expr panel = strip * b_.index(cut_.width / cut_.panel) + b_.index(column / cut_.panel);
    if (column >= cut_.panel) panel = p_.lesser(panel, e_.count(panels - 1));
    starts.push_back(column % cut_.panel == 0
                         ? (first + panel) * panel_size
                         : starts.back() + b_.index(int64_t{p_.lanes} * p_.kernel.terms));
  }
  return starts;
}

/// Weights come from memory. The tiles of a block each fetch a part of the next block's panel.
std::function<void(Expr)> RightOperand::prefetcher(Expr depth_block, Expr tile, Expr panel) const {
  const Target& target = e_.options().target;
  const auto element = static_cast<int64_t>(size_of(p_.kernel.right));
  const int64_t bytes = (rows_ * p_.n * p_.batches).typical() * element;
  // Weights that stay in the core's own cache for many blocks of rows are missed only once.
  const bool stays = bytes <= target.l2_bytes / 2 && always_at_most(kRowsHidingMisses, p_.m);
  if (p_.nibbles || cut_.height < 4 || bytes < target.l1_bytes || stays) return [](Expr) {};
  const Extent depth = cut_.block_depth * cut_.depth_period;
  const Expr first_depth = p_.depth.begin * e_.count(cut_.depth_period);
  const Expr next = b_.select(depth_block < e_.count(cut_.depth_blocks - 1),
                              (first_depth + e_.count(depth)) * b_.index(cut_.panel),
                              e_.count(cut_.block_strips * p_.k * cut_.panel));
  const Expr step = e_.count(ceil_div(cut_.panel, cut_.block_tiles));
  const Expr base = panel + next + ((tile - p_.tiles.begin) * e_.count(depth) - first_depth) * step;
  const int64_t line = kCacheLine / element;
  const int64_t tiles = cut_.block_tiles.is_fixed() ? cut_.block_tiles.fixed() : kFewTiles;
  const int64_t lines = ceil_div(ceil_div(cut_.panel, tiles) * p_.kernel.terms, line);
  return [this, base, step, line, lines](Expr at) {
    for (int64_t i = 0; i < lines; ++i) b_.prefetch(packed_, base + at * step + b_.index(i * line));
  };
}

RightOperand::Reader RightOperand::packed_reader(Expr depth_block, Expr tile, Expr strip) const {
  const Exprs starts = packed_columns(strip);
  return [this, starts, prefetch = prefetcher(depth_block, tile, starts[0])](const Index& depth,
                                                                             int c) {
    const Expr at = e_.indexer().first(depth);
    const RowLoader load_row = packed_rows(starts[c]);
    if (p_.nibbles && p_.kernel.steps > 1) return words_of(*p_.nibbles, at, load_row);
    const Expr vector =
        p_.nibbles ? from_nibbles(*p_.nibbles, at, load_row) : widened(load_row(at));
    if (c + 1 == p_.vectors()) prefetch(at);
    return Exprs{vector};
  };
}

RightOperand::Reader RightOperand::reader(Expr depth_block, Expr tile, Expr strip) {
  if (p_.right == Right::Packed) return packed_reader(depth_block, tile, strip);
  const bool is_copied = p_.right == Right::Copied;
  const Expr origin = is_copied ? copied_panel(strip) : strip * b_.index(cut_.width);
  Exprs starts;
  std::vector<Index> columns;
  for (int c = 0; c < p_.vectors(); ++c) {
    starts.push_back(origin + b_.index(int64_t{c} * p_.lanes));
    if (!is_copied) columns.push_back(e_.indexer().run(starts[c], p_.lanes, p_.n, p_.lanes));
  }
  return [this, is_copied, starts, columns](const Index& depth, int c) {
    const Expr at = e_.indexer().first(depth);
    return Exprs{is_copied ? b_.load(copy_, starts[c] + at * b_.index(cut_.width), p_.lanes)
                           : read_in_place(depth, columns[c], starts[c], p_.lanes)};
  };
}

}  // namespace headrace::tile
