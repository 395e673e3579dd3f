#include "formats/models/foreign_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/checkpoints/table.h"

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

std::string keras_advice(std::string_view kind, const std::string& path) {
  return fmt::format(
      "a Keras {}. Export it first: `keras.models.load_model({}).export(\"saved_model\")`", kind,
      in_quotes(path));
}

std::string describe_zip(std::string_view head, const std::string& path) {
  const auto holds = [&](std::string_view name) { return head.find(name) != head.npos; };
  if (path.ends_with(".keras") || holds("metadata.json") || holds("config.json")) {
    return keras_advice("model archive", path);
  }
  if (holds("data.pkl")) return "a PyTorch file. headrace runs TensorFlow models only";
  if (holds(".npy")) return "a NumPy archive, which holds arrays but no graph";
  return "a zip archive. Unpack it and give the folder that holds saved_model.pb";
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
  if (has_at(0, "\x89HDF")) {
    if (!path.ends_with(".weights.h5")) return keras_advice("HDF5 file", path);
    return "a file of Keras weights, with no graph. Build the model in Python, call "
           "`model.load_weights`, then `model.export(\"saved_model\")`";
  }
  if (has_at(0, "PK\x03\x04")) return describe_zip(head, path);
  if (has_at(4, "TFL3")) {
    return "a TensorFlow Lite model. Give the SavedModel that it was converted from, or run it "
           "with LiteRT";
  }
  if (is_onnx(head) || path.ends_with(".onnx")) {
    return "an ONNX model. Give the TensorFlow model that it was converted from, or run it with "
           "ONNX Runtime";
  }
  if (has_at(0, "\x1f\x8b") || has_at(257, "ustar") ||
      has_at(0,
             "\xfd"
             "7zXZ") ||
      has_at(0, "BZh")) {
    return "a compressed file or an archive. Unpack it (`tar -xf`) and give the folder that holds "
           "saved_model.pb";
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
