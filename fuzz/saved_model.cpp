// A model's file, from telling its format to the last message of a SavedModel.

#include <cstdlib>

#include "base/file.h"
#include "formats/models/model_file.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  // Archives are unpacked in a temporary folder, and no Python is started for a Keras file.
  setenv("HEADRACE_CACHE_DIR", "off", 1);
  setenv("HEADRACE_KERAS_PYTHON", "/dev/null", 1);
  const std::string path = scratch_path("model.pb");
  write_file(path, bytes);
  const formats::SavedModel model = formats::read_model(formats::identify_model(path));
  HR_ASSERT(formats::select_meta_graph(model, std::nullopt) < model.meta_graphs.size());
}
