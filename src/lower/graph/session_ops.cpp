// The ops that only a session may run. They write checkpoints and other files, or destroy
// variables.

#include <filesystem>

#include "base/file.h"
#include "formats/checkpoints/checkpoint.h"
#include "lower/graph/session_flatten.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

namespace fs = std::filesystem;
using formats::CheckpointItem;
using Tensors = std::vector<Tensor>;

const std::string& one_string(const Tensor& tensor, std::string_view what) {
  require(tensor.dtype() == DType::String && tensor.size() == 1, "{} must be one string", what);
  return *tensor.data<std::string>();
}

int32_t one_integer(const Tensor& tensor, std::string_view what) {
  require(tensor.dtype() == DType::I32 && tensor.size() == 1, "{} must be one int32", what);
  return *tensor.data<int32_t>();
}

Tensors save(std::span<const Tensor> in, Workers& /*workers*/) {
  constexpr int kFirstTensor = 3;
  require(in.size() >= kFirstTensor, "expected a prefix, names and slices");
  const std::span<std::string> keys = in[1].values<std::string>();
  const std::span<std::string> slices = in[2].values<std::string>();
  const std::span<const Tensor> tensors = in.subspan(kFirstTensor);
  require(keys.size() == tensors.size() && slices.size() == tensors.size(),
          "there are {} names and {} slices for {} tensors", keys.size(), slices.size(),
          tensors.size());
  std::vector<CheckpointItem> items;
  items.reserve(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) items.push_back({keys[i], tensors[i], slices[i]});
  formats::write_checkpoint(one_string(in[0], "the prefix"), items);
  return {};
}

// A piece of a partitioned variable as SaveV2 spells it, such as "200 2 0,100:-".
std::string slice_spec(const Shape& shape, const formats::Slice& slice) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{} ", extent);
  const char* separator = "";
  for (const auto& [start, length] : slice.extents) {
    text += separator + (length < 0 ? "-" : fmt::format("{},{}", start, length));
    separator = ":";
  }
  return text;
}

void append_items(const std::string& prefix, std::vector<CheckpointItem>& items, Workers& workers) {
  const formats::CheckpointReader reader(prefix);
  for (const auto& [key, entry] : reader.entries()) {
    if (entry.slices.empty()) items.push_back({key, reader.read(key, {}, &workers)});
    for (const formats::Slice& slice : entry.slices) {
      const std::string spec = slice_spec(entry.shape, slice);
      items.push_back({key, reader.read(key, spec, &workers), spec});
    }
  }
}

void remove_checkpoint(const fs::path& prefix) {
  const std::string data = prefix.filename().string() + ".data-";
  std::error_code ignored;
  fs::remove(prefix.string() + ".index", ignored);
  const fs::path folder = prefix.has_parent_path() ? prefix.parent_path() : ".";
  for (const fs::directory_entry& file : fs::directory_iterator(folder, ignored)) {
    if (file.path().filename().string().starts_with(data)) fs::remove(file.path(), ignored);
  }
}

// The parts become one checkpoint of one shard, and are then removed.
Values merge(const Op& op) {
  const auto run = [removes_folders = op.attr_bool("delete_old_dirs", true),
                    allows_missing = op.attr_bool("allow_missing_files", false)](
                       std::span<const Tensor> in, Workers& workers) {
    const std::string& destination = one_string(in[1], "the destination");
    const std::span<std::string> parts = in[0].values<std::string>();
    std::error_code ignored;
    std::vector<CheckpointItem> items;
    for (const std::string& part : parts) {
      if (!allows_missing || fs::exists(part + ".index", ignored))
        append_items(part, items, workers);
    }
    formats::write_checkpoint(destination, items);
    for (const fs::path part : parts) {
      if (!fs::equivalent(part.string() + ".index", destination + ".index", ignored))
        remove_checkpoint(part);
      // Only an empty folder goes.
      if (removes_folders && fs::is_directory(fs::symlink_status(part.parent_path(), ignored)))
        fs::remove(part.parent_path(), ignored);
    }
    return Tensors();
  };
  return op.between_stages({op[0], op[1]}, run, /*effect=*/true);
}

Tensors write_whole_file(std::span<const Tensor> in, Workers& /*workers*/) {
  const std::string& path = one_string(in[0], "the filename");
  make_folders(fs::path(path).parent_path());
  write_file(path, one_string(in[1], "the contents"));
  return {};
}

Tensors shard_name(std::span<const Tensor> in, Workers& /*workers*/) {
  return {Tensor::scalar(fmt::format("{}-{:05}-of-{:05}", one_string(in[0], "the basename"),
                                     one_integer(in[1], "the shard"),
                                     one_integer(in[2], "the number of shards")))};
}

Tensors shard_pattern(std::span<const Tensor> in, Workers& /*workers*/) {
  return {
      Tensor::scalar(fmt::format("{}-{}-of-{:05}", one_string(in[0], "the basename"),
                                 std::string(5, '?'), one_integer(in[1], "the number of shards")))};
}

// Leaves the variable as it was before its first assignment, which frees its memory.
void destroy_variable(const Op& op) {
  State& variable = op.site().state_at(0);
  // A compiled loop or branch needs a value for each variable. Ending the stage keeps this op out.
  const auto nothing = [](std::span<const Tensor> /*in*/, Workers& /*workers*/) {
    return Tensors();
  };
  op.between_stages({}, nothing, /*effect=*/true);
  Lowering& lowering = op.site().lowering();
  if (!lowering.read(variable).is(Item::Kind::Absent)) {
    lowering.write(variable, Item());
  } else if (!op.attr_bool("ignore_lookup_error", true)) {
    fail(ErrorCode::NotFound, "variable \"{}\" has no value to destroy", variable.name);
  }
}

OpTable session_ops() {
  OpTable table;
  table.begin_family("checkpoints");
  table.add("SaveV2", [](const Op& op) { return op.between_stages(op.inputs(), save, true); })
      .stateful();
  table.add("MergeV2Checkpoints", merge).stateful();
  table
      .add("WriteFile",
           [](const Op& op) { return op.between_stages({op[0], op[1]}, write_whole_file, true); })
      .stateful();
  table.add("ShardedFilename",
            [](const Op& op) { return op.between_stages({op[0], op[1], op[2]}, shard_name); });
  table.add("ShardedFilespec",
            [](const Op& op) { return op.between_stages({op[0], op[1]}, shard_pattern); });
  table.begin_family("variables");
  table.add("DestroyResourceOp", destroy_variable).writes({0});
  return table;
}

}  // namespace

const OpDef* session_op(std::string_view name) {
  static const OpTable table = session_ops();
  return table.find(name);
}

}  // namespace headrace::lower
