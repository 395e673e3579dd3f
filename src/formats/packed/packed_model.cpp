#include "formats/packed/packed_model.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/packed/archive.h"
#include "formats/packed/keras_export.h"
#include "formats/packed/model_cache.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

namespace fs = std::filesystem;

/// Archives of published models often hold one model in several forms. The first of these wins.
enum class Form : uint8_t { SavedModel, Keras, BinaryGraph, MetaGraph, TextGraph };

std::optional<Form> form_of(const fs::path& file) {
  const std::string name = file.filename();
  const fs::path extension = file.extension();
  if (name == "saved_model.pb" || name == "saved_model.pbtxt") return Form::SavedModel;
  if (name.ends_with(".weights.h5")) return std::nullopt;
  if (extension == ".keras" || extension == ".h5" || extension == ".hdf5") return Form::Keras;
  if (extension == ".pb") return Form::BinaryGraph;
  if (extension == ".meta") return Form::MetaGraph;
  if (extension == ".pbtxt") return Form::TextGraph;
  return std::nullopt;
}

/// Whether a file is a tool's copy, as in .ipynb_checkpoints, or belongs to a SavedModel's assets.
bool is_aside(const fs::path& file, const fs::path& folder) {
  for (fs::path above = file.parent_path(); above != folder; above = above.parent_path()) {
    const std::string name = above.filename();
    if (name.starts_with('.')) return true;
    if (name.starts_with("assets") && fs::exists(above.parent_path() / "saved_model.pb"))
      return true;
  }
  return false;
}

struct Found {
  Form form;
  fs::path path;
};

/// The one model beneath `folder`. Numbered versions side by side count as one.
Found find_model(const fs::path& folder, const std::string& archive) {
  // Those that lie aside come last.
  std::map<std::pair<bool, Form>, std::set<fs::path>> models;
  for (const fs::directory_entry& item : fs::recursive_directory_iterator(folder)) {
    const fs::path& path = item.path();
    const std::optional<Form> form = form_of(path);
    // macOS adds a file whose name starts with "._" beside each one.
    if (!form || !item.is_regular_file() || path.filename().string().starts_with("._")) continue;
    const fs::path parent = path.parent_path();
    const bool is_version = parent != folder && parse_unsigned(parent.filename().string());
    models[{is_aside(path, folder), *form}].insert(form != Form::SavedModel ? path
                                                   : is_version             ? parent.parent_path()
                                                                            : parent);
  }
  if (models.empty()) {
    fail(ErrorCode::NotFound,
         "the archive {} holds no model: no SavedModel, and no .keras, .h5, .pb, .meta or .pbtxt "
         "file",
         in_quotes(archive));
  }
  const auto& [rank, paths] = *models.begin();
  std::vector<std::string> names;
  for (const fs::path& path : paths) names.push_back(path.lexically_relative(folder));
  require(paths.size() == 1, "the archive {} holds several models: {}. Unpack it and give one",
          in_quotes(archive), quoted_list(names));
  return {rank.second, *paths.begin()};
}

bool starts_hdf5(std::string_view head) { return head.starts_with("\x89HDF"); }

void make_model(const InputFile& file, bool is_hdf5, const fs::path& result,
                const fs::path& scratch) {
  if (is_hdf5 || is_keras_archive(file))
    return export_keras_file(file, in_quotes(file.path()), result, scratch);
  const fs::path unpacked = scratch / "unpacked";
  unpack_archive(file, unpacked);
  const Found model = find_model(unpacked, file.path());
  if (model.form != Form::Keras) return fs::rename(unpacked, result);
  const std::string title =
      in_quotes(model.path.lexically_relative(unpacked).string()) + " in " + in_quotes(file.path());
  export_keras_file(InputFile(model.path), title, result, scratch);
}

}  // namespace

bool may_be_packed(std::string_view head) { return starts_hdf5(head) || starts_archive(head); }

std::optional<fs::path> unpacked_model(const InputFile& file) {
  const std::string head = file.read(0, std::min<uint64_t>(file.size(), 512));
  if (!may_be_packed(head)) return std::nullopt;
  const fs::path folder = cached_folder(file, [&](const fs::path& result, const fs::path& scratch) {
    make_model(file, starts_hdf5(head), result, scratch);
  });
  try {
    return find_model(folder, file.path()).path;
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::NotFound, "cannot read the cache's copy of {}: {}", in_quotes(file.path()),
         printable(error.what()));
  }
}

}  // namespace headrace::formats
