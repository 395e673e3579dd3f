#include "formats/models/foreign_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/checkpoints/table.h"
#include "formats/packed/packed_model.h"

namespace headrace::formats {
namespace {

constexpr std::string_view kCheckpoint =
    "part of a checkpoint, which holds weights but no graph. Give the SavedModel's folder or the "
    ".meta file beside it, or restore it in Python and call `tf.saved_model.save`";

std::string head_of(const InputFile& file) {
  return file.read(0, std::min<uint64_t>(file.size(), 512));
}

// ONNX starts with its version number and a producer's name. A SavedModel starts with the number 1
// and a MetaGraph, whose first field is a message.
bool is_onnx(std::string_view head) {
  constexpr std::string_view kSecondKeys = "\x12\x1a\x22\x28\x32\x3a\x42";
  return head.size() > 3 && head[0] == '\x08' && head[1] >= 3 && head[1] < 32 &&
         kSecondKeys.find(head[2]) != std::string_view::npos;
}

// Any other archive or HDF5 file may hold a model, which only unpacking it can tell.
std::optional<std::string> describe_container(std::string_view head, const std::string& path) {
  if (path.ends_with(".weights.h5")) {
    return "a file of Keras weights, with no graph. Build the model in Python, call "
           "`model.load_weights`, then `model.export(\"saved_model\")`";
  }
  if (path.ends_with(".npz")) return "a NumPy archive, which holds arrays but no graph";
  if (head.starts_with("PK") && head.find("/data.pkl") != head.npos)
    return "a PyTorch file. headrace runs TensorFlow models only";
  return std::nullopt;
}

}  // namespace

bool is_lfs_pointer(std::string_view head) {
  return head.starts_with("version https://git-lfs.github.com/spec/");
}

void refuse_lfs_pointer(const InputFile& file) {
  if (is_lfs_pointer(head_of(file))) {
    fail(ErrorCode::DataLoss, "{} is {}", in_quotes(file.path()), kLfsPointer);
  }
}

std::optional<std::string> describe_foreign(const InputFile& file) {
  const std::string head = head_of(file);
  const std::string& path = file.path();
  const auto has_at = [&](size_t offset, std::string_view magic) {
    return head.size() > offset && std::string_view(head).substr(offset).starts_with(magic);
  };
  if (head.empty()) return "empty. Was its download or its export cut short?";
  if (is_lfs_pointer(head)) return std::string(kLfsPointer);
  if (may_be_packed(head)) return describe_container(head, path);
  if (has_at(4, "TFL3")) {
    return "a TensorFlow Lite model. Give the SavedModel that it was converted from, or run it "
           "with LiteRT";
  }
  if (is_onnx(head) || path.ends_with(".onnx")) {
    return "an ONNX model. Give the TensorFlow model that it was converted from, or run it with "
           "ONNX Runtime";
  }
  if (has_at(0, "\x93NUMPY")) return "a NumPy array, not a model";
  if (path.ends_with(".safetensors")) {
    return "a file of weights, with no graph. Load them into a TensorFlow model and export that";
  }
  const std::string start = lower_case(trimmed(head));
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    return "a web page. Download the raw file instead of the page that shows it";
  }
  if (head.starts_with('{')) {
    return "a JSON file. If it is a TensorFlow.js or Keras model, export a SavedModel instead";
  }
  const bool is_shard = path.find(".data-0", path.rfind('/') + 1) != std::string::npos;
  if (is_shard || has_at(0, "model_checkpoint_path") ||
      (file.size() >= 8 && has_table_magic(file.read(file.size() - 8, 8)))) {
    return std::string(kCheckpoint);
  }
  return std::nullopt;
}

}  // namespace headrace::formats
