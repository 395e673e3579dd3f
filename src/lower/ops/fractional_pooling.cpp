// Pooling over cells of uneven size, whose edges are drawn at random.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// The edges of the cells along the rows and along the columns: two int64 vectors.
using Edges = std::array<Value, 2>;

/// The key and the counter's high half. With no seeds, each call gets a stream of its own.
std::array<Value, 2> stream_of(const Op& op) {
  const int64_t seed = op.attr_int("seed", 0);
  const int64_t seed2 = op.attr_int("seed2", 0);
  if (seed != 0 || seed2 != 0) {
    return {integer(op.graph(), DType::U64, seed), integer(op.graph(), DType::U64, seed2)};
  }
  const Value key = op.read_state([] { return Tensor::scalar(uint64_t{std::random_device()()}); });
  if (!op.attr_bool("deterministic", false)) op.write_state(key + 1);
  return {key, key};
}

/// Edges at ceil(ratio * (i + u)) for one uniform u, scaled so that no cell is too wide or narrow.
Value evenly_shifted_edges(int64_t extent, int64_t cells, Value uniform) {
  const double ratio = static_cast<double>(extent) / static_cast<double>(cells);
  const double narrow = std::floor(ratio);
  const double most =
      std::min((narrow + 2) / ratio - 1,
               (static_cast<double>(extent) + 1 - narrow) / ratio - static_cast<double>(cells - 1));
  const Value i = iota(uniform.graph(), DType::F64, {cells + 1});
  const Value inner = cast(map(Fn::Ceil, {ratio * (i + uniform * most)}), DType::I64) - 1;
  return select(i == 0, 0, select(i == cells, extent, inner));
}

/// Edges of cells of two widths, in an order that `words` shuffle.
Value shuffled_edges(int64_t extent, int64_t cells, Value words) {
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers&, int64_t pixels) {
    const int64_t count = in[0].size();
    const std::span<int64_t> edges = out[0].values<int64_t>();
    const std::span<int64_t> widths = edges.subspan(1);
    edges[0] = 0;
    for (int64_t i = 0; i < count; ++i) widths[i] = pixels / count + (i < pixels % count ? 1 : 0);
    for (int64_t i = 0; i + 1 < count; ++i) {
      std::swap(widths[i], widths[i + in[0].data<uint32_t>()[i] % (count - i)]);
    }
    std::partial_sum(edges.begin(), edges.end(), edges.begin());
  };
  return call(words.graph(), {{"pooling_edges", run, extent}, {{DType::I64, {cells + 1}}}},
              {words})[0];
}

Edges draw_edges(const Op& op, Value x) {
  const formats::AttrValue* attr = op.find_attr("pooling_ratio");
  require(
      attr != nullptr && attr->floats.size() == 4 && attr->floats[0] == 1 && attr->floats[3] == 1,
      "pooling_ratio must have 4 entries, of which the first and the last are 1");
  const auto [key, high] = stream_of(op);
  Edges edges;
  int64_t blocks_used = 0;
  for (int a = 0; a < 2; ++a) {
    const int64_t extent = x.dim(a + 1);
    const float ratio = attr->floats[a + 1];
    require(ratio >= 1 && ratio <= static_cast<float>(extent),
            "a pooling ratio of {} does not fit an axis of {} elements", ratio, extent);
    const int64_t cells =
        std::min(static_cast<int64_t>(static_cast<float>(extent) / ratio), extent);
    const Value low = integer(op.graph(), DType::U64, blocks_used);
    if (op.attr_bool("pseudo_random", false)) {
      const Value uniform = random(ir::Distribution::Uniform, {DType::F64, {1}}, key, low, high);
      edges[a] = evenly_shifted_edges(extent, cells, uniform);
      blocks_used += 1;
    } else {
      const Value words = random(ir::Distribution::Bits, {DType::U32, {cells}}, key, low, high);
      edges[a] = shuffled_edges(extent, cells, words);
      blocks_used += ceil_div(cells, 4);
    }
  }
  return edges;
}

/// The pixels of every cell of an image, padded to one size. Tensors of them have the axes
/// [batch, cell row, cell column, pixel, channel].
class Cells {
 public:
  Cells(const Op& op, const Shape& image, const Edges& edges) : image_(image) {
    require(image.size() == 4, "the input must have rank 4, but has shape {}", image);
    const int64_t overlap = op.attr_bool("overlapping", false) ? 1 : 0;
    std::array<Value, 2> at;
    std::array<Value, 2> inside;
    for (int a = 0; a < 2; ++a) {
      const int64_t extent = image[a + 1];
      const int64_t cells = of_rank(edges[a], 1, "a pooling sequence").size() - 1;
      require(cells > 0, "a pooling sequence needs two edges or more");
      const int64_t widest = extent / cells + 1;
      const Value start = along_axis(slice_axis(edges[a], 0, 0, cells), a, 4);
      const Value end = along_axis(slice_axis(edges[a], 0, 1, cells), a, 4);
      check(start >= 0 && start < end && end <= extent && end - start <= widest,
            "a pooling sequence does not cut the input into nearly even cells");
      at[a] = start + along_axis(iota(op.graph(), DType::I64, {widest + overlap}), a + 2, 4);
      inside[a] = at[a] < minimum(end + overlap, extent);
    }
    const Value numbers = select(inside[0] && inside[1], at[0] * image[2] + at[1], -1);
    pixels_ = reshape(numbers, {numbers.dim(0), numbers.dim(1), extent_of(numbers, 2, 4)});
  }

  Value real() const { return expand_dims(pixels_ >= 0, -1); }
  Value of(Value x, Value fill) const {
    const Value rows = reshape(x, {image_[0], image_[1] * image_[2], image_[3]});
    return select(real(), gather(rows, pixels_, 1), fill);
  }
  /// The pixels as a max pool sees them, which skips NaN.
  Value candidates(Value x) const {
    return of(within_finite_start(Fn::Max, x), finite_identity(Fn::Max, x));
  }
  /// `x`, which has an element for each cell, divided by the cell's number of pixels.
  Value per_pixel(Value x) const { return x / sum(cast(real(), x.dtype()), {2}); }
  Value checked_gradient(Value dy) const {
    return of_shape(dy, {image_[0], pixels_.dim(0), pixels_.dim(1), image_[3]}, "the gradient");
  }
  /// The image in which each element of `dy` is added to the first of its cell's pixels that
  /// `wins`.
  Value routed(Value dy, Value wins) const {
    const int64_t area = image_[1] * image_[2];
    const DType dtype = index_dtype(element_count(image_) + 1);
    const Value pixel =
        reduce(Fn::Min, select(real() && wins, cast(expand_dims(pixels_, -1), dtype), area), {3});
    const Value batch = iota(dy.graph(), dtype, {image_[0], 1, 1, 1});
    const Value places = (batch * area + pixel) * image_[3] + iota(dy.graph(), dtype, {image_[3]});
    const Value nothing = zeros(dy.graph(), {dy.dtype(), {element_count(image_)}});
    return reshape(scatter_rows(nothing, places, dy, Fn::Add), image_);
  }
  /// The image in which each pixel is the sum of its terms.
  Value total(Value terms) const {
    const Shape shape = joined(joined({image_[0]}, pixels_.shape()), Shape{image_[3]});
    const Value nothing =
        zeros(terms.graph(), {terms.dtype(), {image_[1] * image_[2], image_[0], image_[3]}});
    const Value sums =
        scatter_rows(nothing, pixels_, move_axis(broadcast_to(terms, shape), 0, 3), Fn::Add);
    return reshape(move_axis(sums, 1, 0), image_);
  }

 private:
  Shape image_;
  Value pixels_;  ///< Each pixel's row-major number in its image; -1 for padding.
};

Values pool(const Op& op, Fn fn) {
  const Value x = of_rank(op[0], 4, "the input");
  const Edges edges = draw_edges(op, x);
  const Cells cells(op, x.shape(), edges);
  const Value y = reduce(fn, fn == Fn::Max ? cells.candidates(x) : cells.of(x, zero_of(x)), {3});
  return {fn == Fn::Max ? y : cells.per_pixel(y), edges[0], edges[1]};
}

Value max_pool_grad(const Op& op) {
  const Cells cells(op, op[0].shape(), {op[3], op[4]});
  const Value pixels = cells.candidates(op[0]);
  return cells.routed(cells.checked_gradient(op[2]), pixels == reduce(Fn::Max, pixels, {3}, true));
}

Value avg_pool_grad(const Op& op) {
  const Shape image = op.ints(0);
  element_count(image);
  const Cells cells(op, image, {op[2], op[3]});
  // The shares of whole numbers are added before they are truncated.
  const DType dtype = op[1].dtype();
  const Value dy = cast(cells.checked_gradient(op[1]), is_integer(dtype) ? DType::F64 : dtype);
  return cast(cells.total(expand_dims(cells.per_pixel(dy), 3)), dtype);
}

}  // namespace

void add_fractional_pooling(OpTable& table) {
  const std::vector<OutputDef> outputs = {
      {"output"}, {"row_pooling_sequence"}, {"col_pooling_sequence"}};
  table.add("FractionalAvgPool", [](const Op& op) { return pool(op, Fn::Add); })
      .outputs(outputs)
      .stateful();
  table.add("FractionalAvgPoolGrad", avg_pool_grad);
  table.add("FractionalMaxPool", [](const Op& op) { return pool(op, Fn::Max); })
      .outputs(outputs)
      .stateful();
  table.add("FractionalMaxPoolGrad", max_pool_grad);
}

}  // namespace headrace::lower
