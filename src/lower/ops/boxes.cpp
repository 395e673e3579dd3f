// Non-maximum suppression, and drawing bounding boxes.

#include "kernels/images/boxes.h"

#include <limits>

#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

Value number(Value x, std::string_view what) { return cast(as_scalar(x, what), DType::F32); }

// Inputs: boxes or their overlaps, scores, then the fields of Suppression.
std::vector<kernels::Selected> select_boxes(Inputs in, bool given_overlaps, Workers& workers) {
  const kernels::Suppression settings = {to_ints(in[2])[0], *in[3].data<float>(),
                                         *in[4].data<float>(), *in[5].data<float>()};
  require(settings.most >= 0, "max_output_size must not be negative, but is {}", settings.most);
  require(given_overlaps || (settings.overlap_threshold >= 0 && settings.overlap_threshold <= 1),
          "iou_threshold must be in [0, 1], but is {}", settings.overlap_threshold);
  require(settings.soft_sigma >= 0, "soft_nms_sigma must not be negative");
  const float* table = in[0].data<float>();
  const int64_t count = in[1].size();
  const Shape shape = {count, given_overlaps ? count : 4};
  require(in[0].shape() == shape, "{} must have shape {}, but has shape {}",
          given_overlaps ? "overlaps" : "boxes", shape, in[0].shape());
  const auto overlap = [=](int64_t a, int64_t b) {
    return given_overlaps ? table[a * count + b]
                          : kernels::intersection_over_union(table + 4 * a, table + 4 * b);
  };
  return suppress(in[1].values<float>(), settings, overlap, workers);
}

// Fills indices and scores, padded with zeros.
void report(const std::vector<kernels::Selected>& selected, Outputs out) {
  for (int64_t i = 0; i < out[0].size(); ++i) {
    const kernels::Selected one = i < std::ssize(selected) ? selected[i] : kernels::Selected{0, 0};
    out[0].data<int32_t>()[i] = one.box;
    out[1].data<float>()[i] = one.score;
  }
}

void select_padded(Inputs in, Outputs out, Workers& workers, bool given_overlaps) {
  const auto selected = select_boxes(in, given_overlaps, workers);
  report(selected, out);
  *out[2].data<int32_t>() = static_cast<int32_t>(selected.size());
}

Tensors select_unpadded(Inputs in, Workers& workers, bool given_overlaps) {
  const auto selected = select_boxes(in, given_overlaps, workers);
  const Shape shape = {std::ssize(selected)};
  Tensors out = {Tensor::empty(DType::I32, shape), Tensor::empty(DType::F32, shape)};
  report(selected, out);
  return out;
}

// Each version takes one more of the thresholds as an input. Gives indices, scores and the count.
Values non_max_suppression(const Op& op) {
  const bool given_overlaps = op.node().op == "NonMaxSuppressionWithOverlaps";
  of_rank(op[1], 1, "scores");
  const auto setting = [&](int input, float otherwise) {
    return input < op.num_inputs() ? number(op[input], "a threshold")
                                   : ir::scalar(op.graph(), DType::F32, otherwise);
  };
  const Values inputs = {cast(op[0], DType::F32),
                         cast(op[1], DType::F32),
                         as_scalar(op[2], "max_output_size"),
                         setting(3, op.attr_float("iou_threshold", 0.5)),
                         setting(4, std::numeric_limits<float>::lowest()),
                         setting(5, 0)};
  Values results;
  if (op.attr_bool("pad_to_max_output_size", false)) {
    const Extents shape = op.counts(inputs[2], "max_output_size");
    results = call_library(op, inputs, {{DType::I32, shape}, {DType::F32, shape}, {DType::I32, {}}},
                           select_padded, given_overlaps);
  } else {
    results = call_dynamic(op, inputs, {{DType::I32, {Found{0}}}, {DType::F32, {Found{0}}}},
                           select_unpadded, given_overlaps);
    results.push_back(ir::integer(op.graph(), DType::I32, results[0].count()));
  }
  return {results[0], cast(results[1], op[1].dtype()), results[2]};
}

Values combined_suppression(const Op& op) {
  const Value scores = of_rank(op[1], 3, "scores");
  const Extent& batch = scores.extent(0);
  const int64_t classes = scores.dim(2);
  const int64_t variants = of_rank(op[0], 4, "boxes").dim(2) == 1 ? 1 : classes;
  of_shape(op[0], {batch, scores.extent(1), variants, 4}, "boxes");
  const int64_t per_class = op.integer(2);
  int64_t room = op.integer(3);
  require(per_class > 0 && room > 0,
          "max_output_size_per_class and max_total_size must be positive");
  if (op.attr_bool("pad_per_class", false))
    room = std::min(room, element_count(Shape{per_class, classes}));
  const Type list = {DType::F32, {batch, room}};
  Values results = call_library(
      op, {op[0], scores, number(op[4], "iou_threshold"), number(op[5], "score_threshold")},
      {{DType::F32, {batch, room, 4}}, list, list, {DType::I32, {batch}}},
      [](Inputs in, Outputs out, Workers& workers, int64_t most) {
        const float threshold = *in[2].data<float>();
        require(threshold >= 0 && threshold <= 1, "iou_threshold must be in [0, 1], but is {}",
                threshold);
        kernels::suppress_by_class(in[0], in[1], {most, threshold, *in[3].data<float>()}, out,
                                   workers);
      },
      per_class);
  if (op.attr_bool("clip_boxes", true)) results[0] = clamp(results[0], 0, 1);
  return results;
}

Value draw_bounding_boxes(const Op& op) {
  const Value images = of_rank(op[0], 4, "images");
  const int64_t depth = images.dim(3);
  require(depth == 1 || depth == 3 || depth == 4, "images must have 1, 3 or 4 channels, not {}",
          depth);
  of_shape(op[1], {images.extent(0), of_rank(op[1], 3, "boxes").extent(1), 4}, "boxes");
  const std::vector<float> standard = {
      1,   1,   0,   1,  // yellow
      0,   0,   1,   1,  // blue
      1,   0,   0,   1,  // red
      0,   1,   0,   1,  // lime
      0.5, 0,   0.5, 1,  // purple
      0.5, 0.5, 0,   1,  // olive
      0.5, 0,   0,   1,  // maroon
      0,   0,   0.5, 1,  // navy
      0,   1,   1,   1,  // aqua
      1,   0,   1,   1,  // fuchsia
  };
  Value colors = ir::constant(op.graph(), Tensor::of(standard, {10, 4}));
  if (depth == 1) colors = full_like(colors, 1);
  if (op.num_inputs() > 2 && of_rank(op[2], 2, "colors").count() > 0) colors = op[2];
  require(colors.dim(1) >= depth, "colors has {} channels, and the images {}", colors.dim(1),
          depth);
  return call_for(op, {images, op[1], cast(colors, images.dtype())}, images.type(),
                  [](Inputs in, Outputs out, Workers&) {
                    copy_elements(out[0], 0, in[0], 0, in[0].size());
                    kernels::draw_boxes(out[0], in[1], in[2]);
                  });
}

}  // namespace

void add_boxes(OpTable& table) {
  for (const std::string version : {"", "V2", "V3", "WithOverlaps"}) {
    table.add("NonMaxSuppression" + version,
              [](const Op& op) { return non_max_suppression(op)[0]; });
  }
  table
      .add("NonMaxSuppressionV4",
           [](const Op& op) {
             const Values results = non_max_suppression(op);
             return Values{results[0], results[2]};
           })
      .outputs({{"selected_indices"}, {"valid_outputs"}});
  table.add("NonMaxSuppressionV5", non_max_suppression)
      .outputs({{"selected_indices"}, {"selected_scores"}, {"valid_outputs"}});
  table.add("CombinedNonMaxSuppression", combined_suppression)
      .outputs({{"nmsed_boxes"}, {"nmsed_scores"}, {"nmsed_classes"}, {"valid_detections"}});
  table.add("DrawBoundingBoxes", draw_bounding_boxes);
  table.add("DrawBoundingBoxesV2", draw_bounding_boxes);
}

}  // namespace headrace::lower
