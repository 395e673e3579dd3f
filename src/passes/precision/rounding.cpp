#include "passes/precision/rounding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/half.h"
#include "ir/headroom.h"

namespace headrace::passes {
namespace {

using ir::Nibbles;
using Row = Strip::Row;
constexpr int kWidth = Strip::kWidth;

constexpr float kTopNibble = 15;
// How many of a group's steps its range is tried as. More than 15 clips its outliers.
constexpr auto kTriedSteps = std::to_array<float>({15, 14.5F, 15.5F, 16});
constexpr int kRefits = 2;

/// To the nearest whole number, for magnitudes under 2^22. Unlike `std::round`, it is vector code.
float nearest(float x) {
  constexpr float kShift = 0x1.8p23F;
  return x + kShift - kShift;
}

// It gives `low` for NaN.
float clamped(float x, float low, float high) { return std::min(high, std::max(low, x)); }

void apply(const Balance& balance, const Strip& strip) {
  for (size_t r = 0; r < strip.rows.size(); ++r) {
    const float inverse = 1 / balance.spreads[r];
    const float centre = balance.centres[r];
    for (float& weight : strip.rows[r]) weight = weight * inverse - centre;
  }
}

/// For each column, the most that the weights of one sign add up to in any set of ir/headroom.h.
Row largest_sums(std::span<const Row> rows, int64_t period) {
  using ir::Headroom;
  Row largest{};
  for (int64_t first = 0; first < std::ssize(rows);) {
    const int64_t terms = std::min(Headroom::kTerms, period - first % period);
    std::array<Row, 2> above{};
    std::array<Row, 2> below{};
    for (int64_t term = 0; term < terms; ++term) {
      const Row& row = rows[first + term];
      for (int c = 0; c < kWidth; ++c) {
        above[Headroom::set_of(term)][c] += std::max(row[c], 0.0F);
        below[Headroom::set_of(term)][c] += std::max(-row[c], 0.0F);
      }
    }
    for (int c = 0; c < kWidth; ++c) {
      largest[c] = std::max(largest[c], std::max(std::max(above[0][c], above[1][c]),
                                                 std::max(below[0][c], below[1][c])));
    }
    first += terms;
  }
  return largest;
}

/// The highest level that a column's largest weight may take. It is whole, so that equal weights
/// stay exact. Rounding may add a half to each of a set's four.
float top_level(float largest, float largest_sum) {
  constexpr float kRoom = ir::Headroom::kLargestSum - 2;
  return std::floor(clamped(kRoom * (largest / largest_sum), kRoom / 4, kRoom));
}

/// For each column of a group: weight = level * step + base.
struct Line {
  Row step;
  Row base;

  Row levels_of(const Row& weights, const Row& inverse) const {
    Row levels;
    for (int c = 0; c < kWidth; ++c)
      levels[c] = nearest(clamped((weights[c] - base[c]) * inverse[c], 0, kTopNibble));
    return levels;
  }
  Row inverse_steps() const {
    Row inverse;
    for (int c = 0; c < kWidth; ++c) inverse[c] = 1 / std::max(step[c], kLeastStep);
    return inverse;
  }
};

/// Rounds a group to the line's levels, and then moves the line to fit those best. Gives the
/// squared error that is left.
Row refit(std::span<const Row> group, Line& line) {
  const Row inverse = line.inverse_steps();
  Row levels{};
  Row squares{};
  Row weights{};
  Row products{};
  Row weight_squares{};
  for (const Row& row : group) {
    const Row level = line.levels_of(row, inverse);
    for (int c = 0; c < kWidth; ++c) {
      const float weight = row[c] - line.base[c];
      levels[c] += level[c];
      squares[c] += level[c] * level[c];
      weights[c] += weight;
      products[c] += level[c] * weight;
      weight_squares[c] += weight * weight;
    }
  }
  const auto count = static_cast<float>(group.size());
  Row errors;
  for (int c = 0; c < kWidth; ++c) {
    const float variance = std::max(count * squares[c] - levels[c] * levels[c], 1.0F);
    line.step[c] = (count * products[c] - levels[c] * weights[c]) / variance;
    const float shift = (weights[c] - line.step[c] * levels[c]) / count;
    errors[c] = weight_squares[c] - line.step[c] * products[c] - shift * weights[c];
    line.base[c] += shift;
  }
  return errors;
}

Line best_line(std::span<const Row> group) {
  Row low = group[0];
  Row high = group[0];
  for (const Row& row : group) {
    for (int c = 0; c < kWidth; ++c) {
      low[c] = std::min(low[c], row[c]);
      high[c] = std::max(high[c], row[c]);
    }
  }
  Line best{};
  Row least{};
  for (float steps : kTriedSteps) {
    Line line{};
    for (int c = 0; c < kWidth; ++c) {
      line.step[c] = (high[c] - low[c]) / steps;
      line.base[c] = low[c] + line.step[c] * (steps - kTopNibble) / 2;
    }
    Row errors{};
    for (int i = 0; i < kRefits; ++i) errors = refit(group, line);
    for (int c = 0; c < kWidth; ++c) {
      if (steps != kTriedSteps[0] && errors[c] >= least[c]) continue;
      least[c] = errors[c];
      best.step[c] = line.step[c];
      best.base[c] = line.base[c];
    }
  }
  return best;
}

/// The word whose lower half is the base, and which as a whole is nearest to the step.
uint32_t compact_word(float step, float base) {
  const uint32_t lower = BFloat16(base).bits;
  const auto bits = std::bit_cast<uint32_t>(std::max(step, kLeastStep));
  return ((bits - lower + 0x8000) & 0xFFFF0000) | lower;
}

}  // namespace

void find_balance(const Matrix& weights, const Balance& balance, Workers& workers) {
  weights.transposed().for_each_strip(workers, [&](const Strip& strip) {
    std::array<double, kWidth> sums{};
    std::array<double, kWidth> squares{};
    for (const Row& row : strip.rows) {
      for (int c = 0; c < kWidth; ++c) {
        sums[c] += row[c];
        squares[c] += static_cast<double>(row[c]) * row[c];
      }
    }
    const auto count = static_cast<double>(strip.rows.size());
    for (int c = 0; c < strip.columns; ++c) {
      const double mean = sums[c] / count;
      // A row of equal weights has no spread. The floor keeps its centre a modest number.
      const double spread =
          std::sqrt(std::max(squares[c] / count - mean * mean, 1e-4 * mean * mean));
      const double divisor = spread < kLeastStep ? kLeastStep : spread;
      balance.spreads[strip.first_column + c] = static_cast<float>(divisor);
      balance.centres[strip.first_column + c] = static_cast<float>(mean / divisor);
    }
  });
}

void find_damping(const Matrix& weights, const Balance& balance, Workers& workers) {
  constexpr float kLeastSpread = 1.0F / 256;
  find_balance(weights, balance, workers);
  for (size_t r = 0; r < balance.spreads.size(); ++r) {
    const float size = balance.spreads[r] * std::hypot(1.0F, std::exchange(balance.centres[r], 0));
    balance.spreads[r] = std::isfinite(size) ? size : 1;
  }
  std::vector<float> sorted(balance.spreads.begin(), balance.spreads.end());
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  for (float& spread : balance.spreads) {
    // The input shrinks a little more than the row is small, but the row at most doubles the
    // median.
    const float share = std::min(spread / *median, 1.0F);
    spread = std::max(share * std::max(std::sqrt(share), 0.5F), kLeastSpread);
  }
}

void round_to_bytes(const Matrix& weights, const Balance* balance, const ByteLayout& layout,
                    std::span<float> steps, Workers& workers) {
  weights.for_each_strip(workers, [&](const Strip& strip) {
    if (balance != nullptr) apply(*balance, strip);
    Row largest{};
    Row poison{};
    for (const Row& row : strip.rows) {
      for (int c = 0; c < kWidth; ++c) {
        largest[c] = std::max(largest[c], std::abs(row[c]));
        poison[c] += row[c] * 0;
      }
    }
    const bool leaves_room = layout.rows_with_headroom > 0;
    const Row sums = leaves_room ? largest_sums(strip.rows, layout.rows_with_headroom) : Row{};
    Row inverse;
    for (int c = 0; c < kWidth; ++c) {
      const float top = leaves_room ? top_level(largest[c], sums[c]) : 127;
      const float step = std::max(largest[c] / top, kLeastStep) + poison[c];
      if (c < strip.columns) steps[strip.first_column + c] = step;
      inverse[c] = 1 / step;
    }
    int8_t* out = layout.levels + strip.first_column * layout.column_stride;
    for (const Row& row : strip.rows) {
      std::array<int8_t, kWidth> levels;
      for (int c = 0; c < kWidth; ++c)
        levels[c] = static_cast<int8_t>(nearest(clamped(row[c] * inverse[c], -127, 127)));
      if (layout.column_stride == 1) {
        std::copy_n(levels.begin(), strip.columns, out);
      } else {
        for (int c = 0; c < strip.columns; ++c) out[c * layout.column_stride] = levels[c];
      }
      out += layout.row_stride;
    }
  });
}

void round_to_nibbles(const Matrix& weights, const Balance& balance, Nibbles nibbles,
                      const Tensor& words, Workers& workers) {
  weights.for_each_strip(workers, [&](const Strip& strip) {
    apply(balance, strip);
    uint32_t* out = words.data<uint32_t>() + strip.first_column;
    const auto write = [&](const std::array<uint32_t, kWidth>& row) {
      std::copy_n(row.begin(), strip.columns, out);
      out += weights.columns;
    };
    for (int64_t first = 0; first < weights.rows; first += nibbles.group) {
      const std::span<const Row> group = strip.rows.subspan(first, nibbles.group);
      Line line = best_line(group);
      std::array<uint32_t, kWidth> steps;
      for (int c = 0; c < kWidth; ++c) {
        steps[c] = compact_word(line.step[c], line.base[c]);
        line.step[c] = Nibbles::compact_step(steps[c]);
        line.base[c] = Nibbles::compact_base(steps[c]);
      }
      const Row inverse = line.inverse_steps();
      for (int64_t word = 0; word < nibbles.level_words(); ++word) {
        std::array<uint32_t, kWidth> packed{};
        for (int i = 0; i < Nibbles::kInWord; ++i) {
          const Row levels = line.levels_of(group[word * Nibbles::kInWord + i], inverse);
          for (int c = 0; c < kWidth; ++c)
            packed[c] |= static_cast<uint32_t>(static_cast<int32_t>(levels[c])) << (4 * i);
        }
        write(packed);
      }
      write(steps);
    }
  });
}

void round_to_halves(const Matrix& weights, const Tensor& rounded, Workers& workers) {
  const bool is_bfloat = rounded.dtype() == DType::BF16;
  weights.for_each_strip(workers, [&](const Strip& strip) {
    uint16_t* out = static_cast<uint16_t*>(rounded.raw()) + strip.first_column;
    for (const Row& row : strip.rows) {
      for (int c = 0; c < strip.columns; ++c)
        out[c] = is_bfloat ? BFloat16(row[c]).bits : Half(row[c]).bits;
      out += weights.columns;
    }
  });
}

}  // namespace headrace::passes
