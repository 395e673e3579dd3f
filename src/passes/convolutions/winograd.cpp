// Winograd's method computes a square tile of a 3x3 convolution's outputs at once. With 4x4
// outputs, that takes 36 products in place of 144. A large image goes through a few rows of tiles
// at a time.
//
//   before:  y = conv3x3(x[1, 8, 8, 64], w)
//   after:   y = interpolate(dot(evaluate(x as 4 tiles of 6x6), w at 36 points))
//
// Precondition: the result tolerates noise, as passes/noise.h decides. The transforms round even
// where the direct sum is exact, and they mix the pixels of a tile. The batch, the height and the
// width may be open, but not the channels.

#include "passes/convolutions/winograd.h"

#include <set>

#include "passes/convolutions/winograd_transforms.h"
#include "passes/loops/nest.h"
#include "passes/parts.h"

namespace headrace::passes {
namespace {

using ir::Value;
using ir::Values;
using transforms::Transform;

// The length that an open side of an image is taken to have, to judge what its last tile wastes.
constexpr double kUsualSide = 16;

/// Images as `down` rows of `across` tiles each, with `side` pixels along a tile.
struct Tiles {
  int64_t side;
  Extent images;
  Extent down;
  Extent across;
  double usual_count;  ///< Through the batch.

  Tiles(int64_t pixels, const Extents& shape, const ImageScale& scale)
      : side(pixels),
        images(shape[0]),
        down(ceil_div(shape[1], pixels)),
        across(ceil_div(shape[2], pixels)) {
    Extent count = images;
    double per_pixel = 1;
    for (const Extent& length : {shape[1], shape[2]}) {
      count *= length.is_fixed() ? ceil_div(length, side) : length;
      if (!length.is_fixed())
        per_pixel *=
            (1 + static_cast<double>(side - 1) / 2 / kUsualSide) / static_cast<double>(side);
    }
    usual_count = scale.estimate(count) * per_pixel;
  }

  /// Rows are counted through the batch.
  Extent rows() const { return images * down; }
};

/// The rows of tiles in a piece of at least `fewest` tiles. They divide the whole if that is fixed,
/// or if they can do so in every call without growing much.
Extent rows_in_piece(const Tiles& tiles, int64_t fewest) {
  Extent least = ceil_div(fewest, tiles.across);
  if (!least.is_fixed()) return least;
  const Extent rows = tiles.rows();
  const int64_t most = rows.is_fixed() ? rows.fixed() : 3 * least.fixed();
  for (int64_t count = least.fixed(); count <= most; ++count) {
    if (exact_quotient(rows, count)) return count;
  }
  return least;
}

/// Where the transformed images and their products are built: as they are, or in the body of a loop
/// over pieces of a few rows, so that they stay in cache. Either way they are written for whole
/// images, and `part` cuts the piece out.
class Pieces {
 public:
  /// `channels` counts those of all the transformed images.
  Pieces(ir::Graph& outer, const Tiles& tiles, int64_t fewest, int64_t channels,
         const CostModel& costs)
      : outer_(outer), tiles_(tiles), rows_(rows_in_piece(tiles, fewest)) {
    const Extent in_piece = rows_ * tiles.across;
    const int64_t tile_bytes = (tiles.side + 2) * (tiles.side + 2) * channels * 4;
    const auto usual_piece = static_cast<double>(in_piece.is_fixed() ? in_piece.fixed() : fewest);
    if (!costs.favours_pieces(tiles.usual_count * static_cast<double>(tile_bytes),
                              tiles.usual_count / usual_piece))
      return;
    nest_.graph().set_origin(outer.origin());
    number_ = nest_.graph().add_param({DType::I64, {}});
    // The last piece may run past the batch, into images of zeros.
    if (!exact_quotient(tiles.rows(), rows_)) tiles_.images += rows_;
    count_ = ceil_div(tiles.rows(), rows_);
  }

  Value imported(Value x) { return number_.defined() ? nest_.imported_as_stored(x) : x; }

  /// Transforms squares of `side` pixels, giving [points, tiles, channels]. The image has `low`
  /// pixels of padding before it, and what the last tiles need after it.
  Value transformed(Value image, const Extents& low, int64_t side, Transform transform) {
    const auto& [step, images, down, across, usual_count] = tiles_;
    const Extent& channels = image.extent(3);
    const Extents high = {images - image.extent(0),
                          (down - 1) * step + side - low[0] - image.extent(1),
                          (across - 1) * step + side - low[1] - image.extent(2), 0};
    const Value padded = ir::pad(image, {0, low[0], low[1], 0}, high, 0);
    Values cells;
    for (int64_t cell = 0; cell < side * side; ++cell) {
      const Value all = ir::slice(padded, {0, cell / side, cell % side, 0},
                                  {images, down, across, channels}, {1, step, step, 1});
      cells.push_back(ir::reshape(all, {tiles_.rows(), across, channels}));
      cells_.insert(cells.back().id());
    }
    // Each tile's points lie together, so that the transform writes memory in order.
    const Value points = ir::stack(transforms::in_both_directions(cells, side, transform), 2);
    return ir::transpose(ir::reshape(points, {tiles_.rows() * across, -1, channels}), {1, 0, 2});
  }

  /// One piece of a value that has its tiles along `dimension`.
  Value part(Value whole, int dimension) const {
    if (!number_.defined()) return whole;
    const Axis rows{tiles_.rows(), tiles_.across * axis_of(whole.extents(), dimension).inner};
    Cutter cutter([&](Value x) { return cells_.contains(x.id()); });
    return cutter.part(whole, {rows, number_ * rows_, rows_});
  }

  /// What all the pieces give, joined along the first axis.
  Value joined(Value piece) {
    return number_.defined() ? nest_.joined_tiles(outer_, count_, piece) : piece;
  }

 private:
  ir::Graph& outer_;
  Tiles tiles_;
  Extent rows_;  ///< In a piece.
  Extent count_ = 1;
  Nest nest_;
  Value number_;  ///< Of the piece. It is undefined if the images stay whole.
  std::set<ir::Id> cells_;
};

class Winograd {
 public:
  Winograd(PassContext& context, const ImageScale& scale)
      : context_(context), costs_(context.costs), scale_(scale) {}

  Value convolved(Value x, Value filter, const Extents& low, const Extents& result) const {
    const int64_t side = best_side(x.dim(3), result, filter.prim() == ir::Prim::Constant);
    if (side == 0) return {};
    const Tiles tiles(side, result, scale_);
    if (side == 4 && !filter.node().known && low.is({2, 2}) &&
        suits_scattering(x.extents(), result))
      return scattered(x, filter, result);
    const Value outputs = through_points(tiles, x, low, side + 2,
                                         transforms::transformed_filter(filter, side + 2, context_),
                                         transforms::evaluate, transforms::interpolate);
    const Value squares =
        ir::reshape(outputs, {result[0], tiles.down, tiles.across, side, side, result[3]});
    const Value image = ir::reshape(ir::transpose(squares, {0, 1, 3, 2, 4, 5}),
                                    {result[0], tiles.down * side, tiles.across * side, result[3]});
    return ir::slice(image, {0, 0, 0, 0}, result);
  }

  /// The gradient of a 3x3 filter, [3, 3, inputs, outputs], from the image and its result's
  /// gradient.
  Value filter_gradient(Value x, Value gradient, const Extents& low) const {
    if (best_side(x.dim(3), gradient.extents(), false) != 4) return {};
    Pieces pieces(x.graph(), Tiles(4, gradient.extents(), scale_), costs_.tiles_for_gradient(),
                  x.dim(3) + gradient.dim(3), costs_);
    const Value image = pieces.imported(x);
    const Value change = pieces.imported(gradient);
    const Value left = pieces.part(pieces.transformed(image, low, 6, transforms::evaluate), 1);
    const Value right = pieces.part(pieces.transformed(change, {0, 0}, 4, transforms::spread), 1);
    const Value terms =
        pieces.joined(ir::reshape(ir::dot(ir::transpose(left, {0, 2, 1}), right), {1, 36, -1}));
    const Value taps = ir::dot(ir::transpose(transforms::filter_matrix(x.graph(), 6), {1, 0}),
                               ir::reduce(ir::Fn::Add, terms, {0}));
    return ir::reshape(taps, {3, 3, x.dim(3), gradient.dim(3)});
  }

 private:
  /// The outputs along one side of the cheapest tile, or zero if the direct product is cheapest.
  int64_t best_side(int64_t inputs, const Extents& result, bool has_constant_filter) const {
    const ConvolutionWork work{inputs, result[3].fixed(),
                               scale_.estimate(result[0] * result[1] * result[2]),
                               has_constant_filter};
    double lowest = costs_.cost_to_beat(work);
    int64_t best = 0;
    for (int64_t side : {2, 4}) {
      const double cost = costs_.winograd_cost(work, side, Tiles(side, result, scale_).usual_count);
      if (cost >= lowest) continue;
      lowest = cost;
      best = side;
    }
    return best;
  }

  /// Takes squares of `side` pixels to the points, multiplies, and comes back. Gives [tiles, cells,
  /// outputs].
  Value through_points(const Tiles& tiles, Value x, const Extents& low, int64_t side, Value weights,
                       Transform there, Transform back) const {
    Pieces pieces(x.graph(), tiles, costs_.tiles_for_weights(weights.size()),
                  x.dim(-1) + weights.dim(-1), costs_);
    const Value image = pieces.imported(x);
    const Value factors = pieces.imported(weights);
    const Value products = ir::dot(pieces.transformed(image, low, side, there), factors);
    Values cells;
    for (int64_t cell = 0; cell < products.dim(0); ++cell)
      cells.push_back(ir::squeeze(ir::slice_axis(products, 0, cell, 1), 0));
    const Value whole = ir::stack(transforms::in_both_directions(cells, tiles.side + 2, back), 1);
    return ir::slice_axis(pieces.joined(pieces.part(whole, 0)), 0, 0, tiles.rows() * tiles.across);
  }

  static bool suits_scattering(const Extents& image, const Extents& result) {
    const Extents from = subshape(image, 1, 3);
    const Extents to = subshape(result, 1, 3);
    const auto tiles = [](const Extents& sides) {
      return (ceil_div(sides[0], 4) * ceil_div(sides[1], 4)).fixed();
    };
    return from.is_fixed() && to.is_fixed() && to[0] <= from[0] + 2 && to[1] <= from[1] + 2 &&
           CostModel::favours_scattering(tiles(from), tiles(to));
  }

  // The transposed method tiles the input, and each tile adds 6x6 pixels to the result. It needs
  // fewer tiles where the input is the smaller, as in the gradient of a convolution without
  // padding.
  Value scattered(Value x, Value filter, const Extents& result) const {
    const Tiles tiles(4, x.extents(), scale_);
    const Value weights = transforms::transformed_filter(ir::reverse(filter, {0, 1}), 6, context_);
    const Value squares = ir::reshape(
        through_points(tiles, x, {0, 0}, 4, weights, transforms::spread, transforms::collect),
        {result[0], tiles.down, tiles.across, 6, 6, result[3]});
    Value sum;
    for (int64_t below : {0, 1}) {
      for (int64_t right : {0, 1}) {
        // The cells that fall in the tile this far below and to the right.
        const Value part = ir::pad(squares, {0, below, right, -4 * below, -4 * right, 0},
                                   {0, 1 - below, 1 - right, 4 * below - 2, 4 * right - 2, 0}, 0);
        sum = sum.defined() ? sum + part : part;
      }
    }
    const Value image =
        ir::reshape(ir::transpose(sum, {0, 1, 3, 2, 4, 5}),
                    {result[0], 4 * tiles.down + 4, 4 * tiles.across + 4, result[3]});
    return ir::slice(image, {0, 0, 0, 0}, result);
  }

  PassContext& context_;
  const CostModel& costs_;
  const ImageScale& scale_;
};

bool is_3x3(const Extent& height, const Extent& width) { return height.is(3) && width.is(3); }

}  // namespace

bool may_use_winograd(const ir::Graph& graph, const ir::Node& conv) {
  const ir::ConvSpec& spec = conv.conv();
  if (spec.groups != 1 || spec.strides != Shape{1, 1} || spec.dilations != Shape{1, 1} ||
      !is_settled(graph, conv) || conv.count.is(0) ||
      graph[conv.inputs[1]].type.dtype != conv.type.dtype)
    return false;
  const Extents& filter = graph[conv.inputs[1]].type.shape;
  const Extents& result = conv.type.shape;
  if (!filter[3].is_fixed()) return false;
  if (!is_3x3(filter[0], filter[1])) return result[0].is_fixed() && result[2].is(3);
  return filter[2].is_fixed() &&
         CostModel::may_repay_transforms(filter[2].fixed(), filter[3].fixed());
}

Value winograd(const ir::Node& conv, Value x, Value filter, PassContext& context,
               const ImageScale& scale) {
  if (x.dtype() != DType::F32) return {};
  const Winograd method(context, scale);
  const Extents& result = conv.type.shape;
  if (is_3x3(filter.extent(0), filter.extent(1)))
    return method.convolved(x, filter, conv.conv().low, result);
  if (!is_3x3(result[1], result[2])) return {};
  // A filter's gradient is a convolution in which the batch and the channels have changed places.
  const Value gradient = method.filter_gradient(
      ir::transpose(x, {3, 1, 2, 0}), ir::transpose(filter, {2, 0, 1, 3}), conv.conv().low);
  return gradient.defined() ? ir::transpose(gradient, {2, 0, 1, 3}) : Value();
}

}  // namespace headrace::passes
