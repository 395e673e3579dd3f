// The ops that read a checkpoint, and the stand-in for those that write one.

#include "lower/saving.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

using Strings = std::vector<std::string>;

Strings strings_of(const Tensor& tensor) {
  const std::span<std::string> values = tensor.values<std::string>();
  return {values.begin(), values.end()};
}

struct Keys {
  Strings keys;
  Strings slices;
};

Keys keys_of(const Op& op, bool has_slices) {
  Keys result{strings_of(op.constant(op[1]))};
  result.slices = has_slices ? strings_of(op.constant(op[2])) : Strings(result.keys.size());
  require(result.keys.size() == result.slices.size(), "there are {} names but {} slices",
          result.keys.size(), result.slices.size());
  return result;
}

Values restore(const Op& op, bool has_slices, const std::vector<DType>& dtypes) {
  const Keys wanted = keys_of(op, has_slices);
  require(wanted.keys.size() == dtypes.size(), "there are {} names but {} dtypes",
          wanted.keys.size(), dtypes.size());
  Values values;
  if (const TensorSource& checkpoint = op.site().resources().checkpoint) {
    Workers& workers = *op.site().lowering().context().workers;
    for (ConstantPtr& constant : checkpoint(wanted.keys, wanted.slices, workers)) {
      values.push_back(ir::constant(op.graph(), std::move(constant)));
    }
  } else {
    const auto read = [wanted, resolve = op.path_resolver()](std::span<const Tensor> in,
                                                             Workers& workers) {
      const std::string prefix = strings_of(in[0]).at(0);
      resolve(prefix + ".index");
      const TensorSource source = checkpoint_source(resolve(prefix));
      std::vector<Tensor> tensors;
      for (const ConstantPtr& constant : source(wanted.keys, wanted.slices, workers)) {
        tensors.push_back(constant->tensor());
      }
      return tensors;
    };
    require(op[0].size() == 1, "the prefix must be one string");
    values = op.dynamic({op[0]}, read, /*effect=*/true);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    require(values[i].dtype() == dtypes[i],
            "the checkpoint holds \"{}\" as {}, but the graph takes {}", wanted.keys[i],
            values[i].dtype(), dtypes[i]);
  }
  return values;
}

Values save(const Op& op) {
  const bool has_slices = op.node().op != "Save";
  const Keys given = keys_of(op, has_slices);
  const Values tensors = op.inputs(has_slices ? 3 : 2);
  require(tensors.size() == given.keys.size(), "there are {} names but {} tensors",
          given.keys.size(), tensors.size());
  const auto keep = [given, resources = &op.site().resources()](std::span<const Tensor> in,
                                                                Workers&) {
    for (size_t i = 0; i < in.size(); ++i) {
      resources->saved.push_back({given.keys[i], in[i], given.slices[i]});
    }
    return std::vector<Tensor>();
  };
  return op.dynamic(tensors, keep, /*effect=*/true);
}

}  // namespace

bool is_save_op(std::string_view op) {
  return op == "SaveV2" || op == "Save" || op == "SaveSlices";
}

const OpDef& save_op() {
  static const OpDef op{.rule = save, .is_stateful = true};
  return op;
}

void add_checkpoints(OpTable& table) {
  table.add("RestoreV2", [](const Op& op) { return restore(op, true, op.attr_dtypes("dtypes")); })
      .stateful();
  table.add("RestoreSlice", [](const Op& op) { return restore(op, true, {op.attr_dtype("dt")}); })
      .stateful();
  table.add("Restore", [](const Op& op) { return restore(op, false, {op.attr_dtype("dt")}); })
      .stateful();
}

}  // namespace headrace::lower
