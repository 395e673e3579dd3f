// A model's file, from telling its format to the last message of a SavedModel.

#include "base/file.h"
#include "formats/models/model_file.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  const std::string path = scratch_path("model.pb");
  write_file(path, bytes);
  const formats::SavedModel model = formats::read_model(formats::identify_model(path));
  HR_ASSERT(formats::select_meta_graph(model, std::nullopt) < model.meta_graphs.size());
}
