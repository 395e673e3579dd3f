#pragma once

// From the path that a user gives to the graphs that it holds.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/models/saved_model.h"

namespace headrace::formats {

enum class ModelKind : uint8_t { SavedModel, MetaGraph, GraphDef };

struct ModelFile {
  ModelKind kind = ModelKind::GraphDef;
  bool is_text = false;
  /// The file that holds the message.
  std::string file;
  /// The absolute path of the folder that holds `file`, and a SavedModel's `assets` too.
  std::string folder;
  /// The folder in which `file` really lies, which is another if `file` is a link.
  std::string linked_folder;
  /// The absolute prefix of the model's checkpoint: `variables/variables` in a SavedModel, and NAME
  /// beside a MetaGraph called NAME.meta. Empty if no index is there.
  std::string checkpoint;
};

/// Finds the model at `path`: a SavedModel's folder or its saved_model.pb(txt), a TensorFlow
/// Serving folder (its highest version), a MetaGraph or a GraphDef, binary or text. For a Keras
/// file or an archive, the result names the copy in the cache: see packed/packed_model.h.
///
/// Anything else is an Error that says what it is instead (a Git LFS pointer, a TensorFlow Lite or
/// ONNX file, a bare checkpoint) and what to do.
ModelFile identify_model(const std::string& path);

/// Parses the file. A GraphDef becomes one MetaGraph with nothing but its `graph`. There is at
/// least one MetaGraph, and the result does not depend on the file.
SavedModel read_model(const ModelFile& file);

/// The position of the MetaGraph with exactly these tags. Without tags: the only one, or else the
/// one tagged just "serve". Throws NotFound with a list of the tag sets.
size_t select_meta_graph(const SavedModel& model,
                         const std::optional<std::vector<std::string>>& tags);

/// Writes a GraphDef, as text if `path` ends in .pbtxt. The file appears whole or not at all, and
/// large tensors are not copied on the way.
void write_graph_def(const std::string& path, const GraphDef& graph);

}  // namespace headrace::formats
