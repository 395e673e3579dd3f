// Connectionist temporal classification, on logits of [time, batch, classes], and edit distances.

#include "kernels/signal/ctc.h"

#include <algorithm>
#include <cstring>

#include "kernels/sparse/from_ragged.h"
#include "kernels/sparse/lines.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using kernels::Decoded;
using kernels::Frames;

Value logits_of(const Op& op) { return cast(of_rank(op[0], 3, "inputs"), DType::F64); }

Value log_probabilities(const Op& op) {
  const Value logits = logits_of(op);
  const Value shifted = logits - reduce(Fn::Max, logits, {2}, true);
  return shifted - log(reduce(Fn::Add, exp(shifted), {2}, true));
}

// `decoder(frames, workers)` gives the best `paths` of a sequence. The results are each path's
// sparse indices, then its values, then a carrier of its width, and last all the scores.
template <class Decoder>
Tensors decode_batch(Inputs in, Workers& workers, int64_t paths, const Decoder& decoder) {
  const std::vector<Frames> sequences = kernels::split_sequences(in[0], in[1]);
  const int64_t batch = std::ssize(sequences);
  std::vector<std::vector<Decoded>> decoded(batch);
  const auto cycles = static_cast<double>(in[0].dim(0) * in[0].dim(2) * 10);
  workers.parallel_for(batch, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      workers.poll();
      decoded[i] = decoder(sequences[i], workers);
    }
  });
  Tensors out(3 * paths + 1);
  out.back() = Tensor::empty(DType::F64, {batch, paths});
  for (int64_t path = 0; path < paths; ++path) {
    Shape splits = {0};
    Shape labels;
    for (int64_t i = 0; i < batch; ++i) {
      labels = joined(std::move(labels), decoded[i][path].labels);
      splits.push_back(std::ssize(labels));
      out.back().data<double>()[i * paths + path] = decoded[i][path].score;
    }
    const Tensors sparse =
        with_carried_width(kernels::sparse_from_ragged({{splits}, Tensor::of(labels)}, workers));
    for (int64_t k = 0; k < 3; ++k) out[k * paths + path] = sparse[k];
  }
  return out;
}

// Calls a function that gives the results of `decode_batch`, and turns the carriers into shapes.
template <class Function, class... Attributes>
Values decode(const Op& op, Value scores, int paths, Function function, Attributes... attributes) {
  const Extent batch = scores.extent(1);
  std::vector<FoundType> types;
  types.reserve(3 * static_cast<size_t>(paths) + 1);
  for (int path = 0; path < paths; ++path) types.push_back({DType::I64, {Found{path}, 2}});
  for (int path = 0; path < paths; ++path) types.push_back({DType::I64, {Found{path}}});
  for (int path = 0; path < paths; ++path) types.push_back(carrier_type(Found{paths + path}));
  types.emplace_back(Type{DType::F64, {batch, paths}});
  Values results = call_dynamic(op, {scores, op[1]}, types, function, attributes...);
  for (Value& shape : std::span(results).last(paths + 1).first(paths))
    shape = ir::integers(op.graph(), DType::I64, {batch, carried_size(shape)});
  results.back() = cast(results.back(), op[0].dtype());
  return results;
}

Values greedy_decoder(const Op& op) {
  const int64_t classes = logits_of(op).dim(2);
  const int64_t blank = op.attr_int("blank_index", -1);
  require(blank >= -classes && blank < classes, "blank_index {} is not one of {} classes", blank,
          classes);
  const auto run = [](Inputs in, Workers& workers, int64_t skipped, bool merge) {
    return decode_batch(in, workers, 1, [&](const Frames& frames, Workers&) {
      return std::vector{greedy_decode(frames, skipped, merge)};
    });
  };
  return decode(op, logits_of(op), 1, run, (blank + classes) % classes,
                op.attr_bool("merge_repeated", false));
}

Values beam_search_decoder(const Op& op) {
  const int64_t width = op.attr_int("beam_width");
  const int64_t paths = op.attr_int("top_paths");
  require(paths >= 1 && paths <= width, "cannot take {} paths from a beam of {}", paths, width);
  const auto run = [](Inputs in, Workers& workers, int64_t beam, int64_t best, bool merge) {
    return decode_batch(in, workers, best, [&](const Frames& frames, Workers& own) {
      return beam_decode(frames, beam, best, merge, own);
    });
  };
  return decode(op, log_probabilities(op), output_count(op, "top_paths"), run, width, paths,
                op.attr_bool("merge_repeated", true));
}

// Each sequence's labels, which end at the first one that is the blank or past it.
std::vector<Shape> read_labels(const Tensor& places, const Tensor& values, int64_t batch,
                               int64_t blank, bool collapse) {
  const kernels::Sparse sparse(places, values, Tensor::of(Shape{batch, INT64_MAX}));
  sparse.indices.check_inside(sparse.shape);
  std::vector<Shape> labels(batch);
  std::vector<bool> ended(batch);
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t row = sparse.indices[i][0];
    const int64_t label = values.data<int32_t>()[i];
    require(label >= 0 && (label >= blank || !ended[row]),
            "the labels of sequence {} must be in [0, {})", row, blank);
    ended[row] = label >= blank;
    const bool repeated = !labels[row].empty() && labels[row].back() == label;
    if (label < blank && !(collapse && repeated)) labels[row].push_back(label);
  }
  return labels;
}

Values ctc_loss(const Op& op) {
  const Value scores = op[0].dtype() == DType::F32 ? of_rank(op[0], 3, "inputs") : logits_of(op);
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool collapse, bool merge,
                      bool skip_long) {
    const Shape counts = kernels::sequence_lengths(in[0], in[3]);
    const int64_t classes = in[0].dim(2);
    const auto labels = read_labels(in[1], in[2], std::ssize(counts), classes - 1, collapse);
    kernels::fill(out[0], Tensor::scalar(0.0));
    workers.parallel_for(std::ssize(counts) * in[0].dim(0), static_cast<double>(classes) / 2,
                         [&](int64_t begin, int64_t end) {
                           const size_t bytes = classes * size_of(in[0].dtype());
                           std::memset(static_cast<char*>(out[1].raw()) + begin * bytes, 0,
                                       (end - begin) * bytes);
                         });
    const auto cycles = static_cast<double>(in[0].dim(0) * classes * 100);
    workers.parallel_for(std::ssize(counts), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        workers.poll();
        const bool too_long = std::ssize(labels[i]) > counts[i];
        if (counts[i] == 0 || (too_long && skip_long)) continue;
        require(!too_long, "sequence {} has {} labels, but only {} frames", i, labels[i].size(),
                counts[i]);
        out[0].data<double>()[i] =
            kernels::ctc_loss(in[0], i, counts[i], labels[i], merge, out[1], workers);
      }
    });
  };
  const Values results = call_validating(
      op, {scores, op[1], op[2], op[3]}, {{DType::F64, {scores.extent(1)}}, scores.type()}, run,
      op.attr_bool("preprocess_collapse_repeated", false), op.attr_bool("ctc_merge_repeated", true),
      op.attr_bool("ignore_longer_outputs_than_inputs", false));
  return {cast(results[0], op[0].dtype()), cast(results[1], op[0].dtype())};
}

Values edit_distance(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, bool normalize) {
    return Tensors{
        kernels::line_distances({in[0], in[1], in[2]}, {in[3], in[4], in[5]}, normalize, workers)};
  };
  const int64_t rank = of_rank(op[5], 1, "truth_shape").size();
  return call_dynamic(op, op.inputs(0, 6),
                      {found_shape(DType::F32, std::max<int64_t>(rank - 1, 0))}, run,
                      op.attr_bool("normalize", true));
}

}  // namespace

void add_ctc(OpTable& table) {
  table.add("CTCGreedyDecoder", greedy_decoder)
      .outputs({{"decoded_indices"}, {"decoded_values"}, {"decoded_shape"}, {"log_probability"}});
  table.add("CTCBeamSearchDecoder", beam_search_decoder)
      .outputs({{"decoded_indices", "top_paths"},
                {"decoded_values", "top_paths"},
                {"decoded_shape", "top_paths"},
                {"log_probability"}});
  table.add("CTCLoss", ctc_loss).outputs({{"loss"}, {"gradient"}});
  table.add("EditDistance", edit_distance);
}

}  // namespace headrace::lower
