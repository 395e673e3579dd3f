// The ops that read a checkpoint, and the stand-in for those that write one.

#include "lower/graph/saving.h"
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

std::vector<formats::DataType> types_of(const Op& op, std::string_view attr) {
  const formats::AttrValue* types = op.find_attr(attr);
  return types == nullptr ? std::vector<formats::DataType>() : types->types;
}

Values read_checkpoint(const Op& op, const Keys& wanted) {
  if (const TensorSource& checkpoint = op.site().resources().checkpoint) {
    Values values;
    Workers& workers = *op.site().lowering().context().workers;
    for (ConstantPtr& constant : checkpoint(wanted.keys, wanted.slices, workers)) {
      values.push_back(ir::constant(op.graph(), std::move(constant)));
    }
    return values;
  }
  const auto read = [wanted, resources = &op.site().resources()](std::span<const Tensor> in,
                                                                 Workers& workers) {
    const std::string prefix = strings_of(in[0]).at(0);
    resources->readable_path(prefix + ".index");
    const TensorSource source = checkpoint_source(resources->readable_path(prefix));
    std::vector<Tensor> tensors;
    for (const ConstantPtr& constant : source(wanted.keys, wanted.slices, workers)) {
      tensors.push_back(constant->tensor());
    }
    return tensors;
  };
  require(op[0].size() == 1, "the prefix must be one string");
  return op.between_stages({op[0]}, read, /*effect=*/true);
}

// Only the tensors that something uses are read, so the others may be of any type.
Values restore(const Op& op, bool has_slices, std::string_view types_attr) {
  const Keys all = keys_of(op, has_slices);
  const std::vector<formats::DataType> types = types_of(op, types_attr);
  require(all.keys.size() == types.size(), "there are {} names but {} dtypes", all.keys.size(),
          types.size());
  Keys wanted;
  std::vector<int> outputs;
  for (int k = 0; k < std::ssize(types); ++k) {
    if (!op.is_used(k)) continue;
    outputs.push_back(k);
    wanted.keys.push_back(all.keys[k]);
    wanted.slices.push_back(all.slices[k]);
  }
  const Values read = read_checkpoint(op, wanted);
  Values values(types.size());
  for (size_t i = 0; i < read.size(); ++i) {
    const formats::DataType type = types[outputs[i]];
    require(read[i].dtype() == type.dtype(),
            "the checkpoint holds \"{}\" as {}, but the graph takes {}", wanted.keys[i],
            read[i].dtype(), type.dtype() ? std::string(name_of(*type.dtype())) : type.name());
    values[outputs[i]] = read[i];
  }
  return values;
}

Values save(const Op& op) {
  const bool has_slices = op.node().op != "Save";
  const Keys given = keys_of(op, has_slices);
  const int first = has_slices ? 3 : 2;
  require(op.num_inputs() - first == std::ssize(given.keys), "there are {} names but {} tensors",
          given.keys.size(), op.num_inputs() - first);
  Values tensors;
  std::vector<bool> is_loaded;
  for (int i = first; i < op.num_inputs(); ++i) {
    is_loaded.push_back(!op.site().raw_input(i).is(Item::Kind::Absent));
    if (is_loaded.back()) tensors.push_back(op[i]);
  }
  const auto keep = [given, is_loaded, resources = &op.site().resources()](
                        std::span<const Tensor> in, Workers&) {
    size_t next = 0;
    for (size_t i = 0; i < is_loaded.size(); ++i) {
      resources->saved.push_back(
          {given.keys[i], is_loaded[i] ? in[next++] : Tensor(), given.slices[i]});
    }
    return std::vector<Tensor>();
  };
  return op.between_stages(tensors, keep, /*effect=*/true);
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
  table.add("RestoreV2", [](const Op& op) { return restore(op, true, "dtypes"); }).stateful();
  table.add("RestoreSlice", [](const Op& op) { return restore(op, true, "dt"); }).stateful();
  table.add("Restore", [](const Op& op) { return restore(op, false, "dt"); }).stateful();
}

}  // namespace headrace::lower
