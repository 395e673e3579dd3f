// Products, convolutions, pools, normalisation and images.

#include <algorithm>

#include "c/shapes/rule.h"

namespace headrace::c {
namespace {

int channel_axis(const Node& node, int rank) {
  return node.attr_string("data_format").starts_with("NC") ? 1 : rank - 1;
}

void matmul(const Node& node) {
  const Shape a = node.ranked(0, 2);
  const Shape b = node.ranked(1, 2);
  const int rows = node.attr_bool("transpose_a") ? 1 : 0;
  const int columns = node.attr_bool("transpose_b") ? 0 : 1;
  merged_extent(a[1 - rows], b[1 - columns]);
  node.set(Shape{a[rows], b[columns]});
}

void batch_matmul(const Node& node) {
  const Shape& a = node.known(0);
  const Shape& b = node.known(1);
  require(a.size() >= 2 && b.size() >= 2, "both operands must have at least two axes");
  const int rows = node.attr_bool("adj_x") ? 1 : 2;
  const int columns = node.attr_bool("adj_y") ? 2 : 1;
  merged_extent(a.end()[rows - 3], b.end()[columns - 3]);
  const Shape batch = *broadcast(subshape(a, 0, rank_of(a) - 2), subshape(b, 0, rank_of(b) - 2));
  node.set(joined(batch, Shape{a.end()[-rows], b.end()[-columns]}));
}

void einsum(const Node& node) {
  std::string equation = node.attr_string("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  require(arrow != std::string::npos, "the equation has no arrow");
  std::map<char, int64_t> extents;
  PartialShape batch = Shape{};
  size_t start = 0;
  for (int i = 0; i < node.num_inputs(); ++i) {
    const size_t stop = std::min(equation.find(',', start), arrow);
    std::string labels = equation.substr(start, stop - start);
    start = stop + 1;
    const size_t dots = labels.find("...");
    if (dots != std::string::npos) labels.erase(dots, 3);
    const int named = static_cast<int>(labels.size());
    if (dots != std::string::npos && !node.shape(i)) batch.reset();
    Shape shape =
        dots == std::string::npos || !node.shape(i) ? node.ranked(i, named) : node.known(i);
    require(rank_of(shape) >= named, "input {} has too few axes for the equation", i);
    if (dots != std::string::npos) {
      const auto first = shape.begin() + static_cast<int>(dots);
      batch = broadcast(batch, Shape(first, first + rank_of(shape) - named));
      shape.erase(first, first + rank_of(shape) - named);
    }
    for (int axis = 0; axis < named; ++axis) {
      int64_t& extent = extents.try_emplace(labels[axis], -1).first->second;
      extent = merged_extent(extent, shape[axis]);
    }
  }
  Shape shape;
  for (size_t at = arrow + 2; at < equation.size(); at += equation[at] == '.' ? 3 : 1)
    shape = joined(shape, equation[at] == '.' ? batch.value() : Shape{extents.at(equation[at])});
  node.set(shape);
}

void bias_add(const Node& node) {
  Shape shape = node.known(0);
  int64_t& channels = shape.at(channel_axis(node, rank_of(shape)));
  channels = merged_extent(channels, node.ranked(1, 1)[0]);
  node.set(shape);
}

// The shape after a window, which has an extent for each axis, has slid over input 0.
Shape after_window(const Node& node, const Shape& window, const Shape& strides) {
  const int rank = rank_of(window);
  Shape shape = node.ranked(0, rank);
  const std::string padding = node.attr_string("padding");
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = strides.at(axis);
    const int64_t dilation = node.has_attr("dilations") ? node.attr("dilations").ints.at(axis) : 1;
    require(stride > 0 && dilation > 0, "strides and dilations must be positive");
    int64_t& extent = shape[axis];
    if (padding == "EXPLICIT") {
      const Shape& pads = node.attr("explicit_paddings").ints;
      extent = extent_sum(extent_sum(extent, pads.at(2 * axis)), pads.at(2 * axis + 1));
    }
    const int64_t reach = padding == "SAME" ? 0 : extent_product(window[axis] - 1, dilation);
    if (extent < 0 || reach < 0) {
      extent = -1;
    } else {
      require(extent >= reach, "the window is larger than the padded input");
      extent = extent == reach ? 0 : (extent - reach - 1) / stride + 1;
    }
  }
  return shape;
}

void convolution(const Node& node) {
  const int rank = node.op() == "Conv3D" ? 5 : 4;
  if (node.shape(0) && rank_of(node.known(0)) > rank) return;  // It has several batch axes.
  const Shape filter = node.ranked(1, rank);
  const int channels = channel_axis(node, rank);
  Shape window = joined({1}, std::span(filter).first(rank - 2));
  window.insert(window.begin() + channels, 1);
  Shape shape = after_window(node, window, node.attr("strides").ints);
  const int64_t taken = filter[rank - 2];
  require(shape[channels] < 0 || taken <= 0 || shape[channels] % taken == 0,
          "the input has {} channels, but the filter takes {}", shape[channels], taken);
  shape[channels] = node.op().starts_with("Depthwise")
                        ? extent_product(std::max(taken, shape[channels]), filter.back())
                        : filter.back();
  node.set(shape);
}

void pool(const Node& node) {
  const int rank = node.op().ends_with("3D") ? 5 : 4;
  node.set(unknown_extents(rank));
  const bool is_fed = node.op() == "MaxPoolV2";
  const Shape window = is_fed ? node.ints(1) : node.attr("ksize").ints;
  require(rank_of(window) == rank, "the window must have {} extents", rank);
  node.set_all(after_window(node, window, is_fed ? node.ints(2) : node.attr("strides").ints));
}

void batch_norm(const Node& node) {
  const int rank = node.attr_string("data_format").size() == 5 ? 5 : 4;
  Shape shape = node.ranked(0, rank);
  int64_t& channels = shape[channel_axis(node, rank)];
  channels = merged_extent(channels, node.ranked(1, 1)[0]);
  node.set(shape);
  for (int k = 1; k <= 4; ++k) node.set(Shape{channels}, k);
}

void resize(const Node& node) {
  const Shape image = node.ranked(0, 4);
  const Shape size = *merged(node.as_shape(1), unknown_extents(2));
  node.set(Shape{image[0], size[0], size[1], image[3]});
}

void crop_and_resize(const Node& node) {
  const Shape size = *merged(node.as_shape(3), unknown_extents(2));
  node.set(Shape{node.ranked(1, 2)[0], size[0], size[1], node.ranked(0, 4)[3]});
}

// DepthToSpace and its inverse.
void move_depth(const Node& node) {
  if (node.attr_string("data_format") == "NCHW_VECT_C") return;
  Shape shape = node.ranked(0, 4);
  const int64_t block = node.attr_int("block_size");
  require(block > 0 && block < INT32_MAX, "a block cannot have the size {}", block);
  for (int axis = 1; axis < 4; ++axis) {
    const bool is_depth = axis == channel_axis(node, 4);
    const int64_t factor = is_depth ? block * block : block;
    if (shape[axis] < 0) continue;
    shape[axis] = is_depth == (node.op() == "SpaceToDepth") ? extent_product(shape[axis], factor)
                                                            : shape[axis] / factor;
  }
  node.set(shape);
}

void real_fft(const Node& node) {
  Shape shape = node.known(0);
  shape.at(shape.size() - 1) = -1;
  node.set(shape);
  const int64_t length = node.integer(1);
  shape.back() = node.op() == "RFFT" && length > 0 ? length / 2 + 1 : length;
  node.set(shape);
}

}  // namespace

void add_layer_rules(Rules& rules) {
  rules.add("MatMul _FusedMatMul", matmul);
  rules.add("BatchMatMul BatchMatMulV2 BatchMatMulV3", batch_matmul);
  rules.add("Einsum", einsum);
  rules.add("BiasAdd BiasAddV1", bias_add);
  rules.add("Conv2D Conv3D DepthwiseConv2dNative _FusedConv2D", convolution);
  rules.add("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", [](const Node& node) {
    const PartialShape sizes = node.as_shape(0);
    Shape shape = sizes && sizes->size() == 4 ? *sizes : unknown_extents(4);
    if (node.op() == "Conv2DBackpropInput") shape[0] = node.ranked(2, 4)[0];
    node.set(shape);
  });
  rules.add("Conv2DBackpropFilter",
            [](const Node& node) { node.set(merged(node.as_shape(1), unknown_extents(4))); });
  rules.add("Conv3DBackpropInputV2",
            [](const Node& node) { node.set(merged(node.as_shape(0), unknown_extents(5))); });
  rules.add("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax", pool);
  rules.add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm);
  rules.add("BatchNormWithGlobalNormalization LRN",
            [](const Node& node) { node.set(node.ranked(0, 4)); });
  rules.add("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
            [](const Node& node) {
              const Shape logits = node.ranked(0, 2);
              if (node.op().starts_with("Softmax") && logits[0] == 1)
                return;  // They may be broadcast.
              node.set(Shape{logits[0]});
              node.set(logits, 1);
            });
  rules.add("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor", resize);
  rules.add("CropAndResize", crop_and_resize);
  rules.add("DepthToSpace SpaceToDepth", move_depth);
  rules.add("DecodeBmp DecodeJpeg DecodePng", [](const Node& node) {
    const int64_t channels = node.attr_int("channels");
    node.set(Shape{-1, -1, channels > 0 ? channels : -1});
  });
  rules.add("DecodeWav", [](const Node& node) {
    node.set(Shape{node.attr_int("desired_samples"), node.attr_int("desired_channels")});
    node.set(Shape{}, 1);
  });
  rules.add("ExtractImagePatches",
            [](const Node& node) { node.set(Shape{node.ranked(0, 4)[0], -1, -1, -1}); });
  rules.add("MatrixSolve MatrixTriangularSolve", [](const Node& node) {
    node.set(unknown_extents(std::max(rank_of(node.known(0)), rank_of(node.known(1)))));
  });
  rules.add("IRFFT RFFT", real_fft);
  rules.add("AudioSpectrogram",
            [](const Node& node) { node.set(Shape{node.ranked(0, 2)[1], -1, -1}); });
  rules.add("Mfcc", [](const Node& node) {
    const Shape frames = node.ranked(0, 3);
    node.set(Shape{frames[0], frames[1], node.attr_int("dct_coefficient_count")});
  });
}

}  // namespace headrace::c
