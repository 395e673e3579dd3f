#include "formats/models/model_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <new>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "formats/models/foreign_file.h"
#include "formats/packed/packed_model.h"
#include "formats/proto/message_file.h"
#include "formats/proto/messages.h"
#include "formats/proto/text_proto.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

namespace fs = std::filesystem;

// Enough to get past a licence in comments.
constexpr uint64_t kHeadSize = uint64_t{1} << 16;
constexpr std::array kModelEndings = {".pb", ".pbtxt", ".meta", ".keras", ".h5", ".tar.gz", ".zip"};
constexpr const char* kWhatIsAModel =
    "A model is a SavedModel's folder, a GraphDef in a .pb or .pbtxt file, a .keras or .h5 file, "
    "or an archive of one";

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::optional<fs::path> saved_model_in(const fs::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (is_there(folder / name)) return folder / name;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_folder(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<std::string> models;
  std::string other;
  for (const std::string& name : names) {
    const std::string extension = fs::path(name).extension();
    const auto ends_name = [&](const char* ending) { return name.ends_with(ending); };
    if (saved_model_in(folder / name) ||
        (std::ranges::any_of(kModelEndings, ends_name) && !ends_name(".weights.h5"))) {
      models.push_back(folder / name);
    } else if (extension == ".h5" || extension == ".tflite" || extension == ".onnx" ||
               extension == ".index" || extension == ".safetensors") {
      other = folder / name;
    }
  }
  std::string advice = kWhatIsAModel;
  if (!models.empty()) {
    advice =
        fmt::format("Did you mean {}{}?", models.size() > 1 ? "one of " : "", quoted_list(models));
  } else if (!other.empty()) {
    if (const auto what = describe_foreign(InputFile(other))) {
      advice = fmt::format("{} is {}", in_quotes(other), *what);
    }
  }
  fail(ErrorCode::NotFound, "folder {} is not a model: it has no saved_model.pb. {}",
       in_quotes(folder.string()), advice);
}

fs::path file_in_folder(const fs::path& folder) {
  if (const auto file = saved_model_in(folder)) return *file;
  const std::vector<std::string> names = names_in(folder);
  std::optional<std::pair<uint64_t, fs::path>> newest;
  for (const std::string& name : names) {
    const std::optional<uint64_t> version = parse_unsigned(name);
    if (!version || (newest && newest->first >= *version)) continue;
    if (const auto file = saved_model_in(folder / name)) newest = {*version, *file};
  }
  if (!newest) refuse_folder(folder, names);
  return newest->second;
}

fs::path find_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return file_in_folder(path);
  if (status.type() != fs::file_type::not_found) return path;
  // TensorFlow 1 names a checkpoint and its graph by their common prefix.
  if (is_there(path.string() + ".meta")) return path.string() + ".meta";
  if (is_there(path.string() + ".index")) return path.string() + ".index";
  if (path.string().find("://") != std::string::npos) {
    fail(ErrorCode::NotFound, "{} is a URL. Download the model and give its local path",
         in_quotes(path.string()));
  }
  const fs::path name = path.has_filename() ? path : path.parent_path();
  fail(ErrorCode::NotFound, "there is no file or folder {}{}", in_quotes(path.string()),
       suggestion(name.filename().string(), names_in(name.parent_path())));
}

InputFile open_unless_foreign(const fs::path& path) {
  InputFile file(path);
  if (const auto what = describe_foreign(file)) fail("{} is {}", in_quotes(file.path()), *what);
  return file;
}

// A binary graph has a control character within its first node.
bool is_text(std::string_view head) {
  return std::none_of(head.begin(), head.end(), [](char c) {
    const auto byte = static_cast<uint8_t>(c);
    return byte < 0x20 && (byte < '\t' || byte > '\r');
  });
}

// Both a GraphDef and a MetaGraph start with a message in field 1. In a node, a name and an op come
// first; a MetaGraph has at most a version there, and then messages or tags.
bool starts_with_node(std::string_view head) {
  try {
    take_varint(head);
    take_varint(head);
    if (take_varint(head) != 0x0A) return false;
    take_bytes(head, take_varint(head));
    if (take_varint(head) != 0x12) return false;
    return take_varint(head) > 0 && take_bytes(head, 1) != "\x0A";
  } catch (const Error&) {
    return true;
  }
}

std::optional<Proto> guess_binary_type(std::string_view head, const fs::path& file) {
  if (file.extension() == ".meta") return Proto::MetaGraph;
  if (head[0] == '\x0A') return starts_with_node(head) ? Proto::GraphDef : Proto::MetaGraph;
  if (head[0] == '\x08' || file.filename() == "saved_model.pb") return Proto::SavedModel;
  // A library or a version may come before the nodes.
  if (head[0] == '\x12' || head[0] == '\x18' || head[0] == '\x22') return Proto::GraphDef;
  return std::nullopt;
}

Proto proto_of(ModelKind kind) {
  if (kind == ModelKind::SavedModel) return Proto::SavedModel;
  return kind == ModelKind::MetaGraph ? Proto::MetaGraph : Proto::GraphDef;
}

std::string_view name_of(ModelKind kind) {
  if (kind == ModelKind::SavedModel) return "SavedModel";
  return kind == ModelKind::MetaGraph ? "MetaGraph" : "GraphDef";
}

SavedModel read_message(const Reader& in, ModelKind kind) {
  if (kind == ModelKind::SavedModel) return read_saved_model(in);
  SavedModel model;
  MetaGraph& meta = model.meta_graphs.emplace_back();
  if (kind == ModelKind::MetaGraph) {
    meta = read_meta_graph(in);
  } else {
    read_graph(in, meta.graph);
  }
  if (meta.graph.nodes.empty()) damaged("it has no nodes");
  return model;
}

std::string tags_text(const std::vector<std::string>& tags) {
  std::string text;
  for (const std::string& tag : tags) text += (text.empty() ? "" : ",") + tag;
  return text;
}

}  // namespace

ModelFile identify_model(const std::string& path) {
  require(!path.empty() && path.find('\0') == std::string::npos, "{} is not a path. {}",
          in_quotes(path), kWhatIsAModel);
  fs::path found = find_file(path);
  if (const auto unpacked = unpacked_model(open_unless_foreign(found)))
    found = find_file(*unpacked);
  const InputFile file = open_unless_foreign(found);

  const std::string head = file.read(0, std::min(file.size(), kHeadSize));
  ModelFile model{.is_text = is_text(head), .file = found};
  const std::optional<Proto> type =
      model.is_text ? guess_text_type(head) : guess_binary_type(head, found);
  if (!type) {
    fail(ErrorCode::DataLoss, "{} is not a TensorFlow model, or its start is damaged. {}",
         in_quotes(model.file), kWhatIsAModel);
  }
  if (type == Proto::SavedModel) model.kind = ModelKind::SavedModel;
  if (type == Proto::MetaGraph) model.kind = ModelKind::MetaGraph;

  std::error_code error;
  const fs::path folder = fs::canonical(found.has_parent_path() ? found.parent_path() : ".", error);
  require(!error, "cannot find the folder of {}: {}", in_quotes(model.file), error.message());
  model.folder = folder;
  model.linked_folder = fs::canonical(found, error).parent_path();
  const fs::path prefix =
      model.kind == ModelKind::SavedModel ? folder / "variables/variables" : folder / found.stem();
  if (model.kind != ModelKind::GraphDef && is_there(prefix.string() + ".index")) {
    model.checkpoint = prefix;
  }
  return model;
}

SavedModel read_model(const ModelFile& file) {
  const Proto type = proto_of(file.kind);
  try {
    if (file.is_text) {
      const std::string binary = text_to_binary(read_file(file.file), type);
      return read_message(Reader(binary), file.kind);
    }
    const MessageFile message(file.file, type);
    return read_message(Reader(message.bytes(), &message), file.kind);
  } catch (const Error& error) {
    fail(error.code(), "cannot read {} as a {}: {}", in_quotes(file.file), name_of(file.kind),
         error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::ResourceExhausted, "there is not enough memory to read {}",
         in_quotes(file.file));
  }
}

size_t select_meta_graph(const SavedModel& model,
                         const std::optional<std::vector<std::string>>& tags) {
  if (!tags && model.meta_graphs.size() == 1) return 0;
  const std::vector<std::string> wanted = tags.value_or(std::vector<std::string>{"serve"});
  const std::set<std::string> wanted_set(wanted.begin(), wanted.end());
  std::vector<std::string> choices;
  for (const MetaGraph& meta : model.meta_graphs) {
    if (std::set(meta.tags.begin(), meta.tags.end()) == wanted_set) return choices.size();
    choices.push_back(tags_text(meta.tags));
  }
  fail(ErrorCode::NotFound, "the model has no graph with the tags {}{}; its tag sets are {}",
       in_quotes(tags_text(wanted)), suggestion(tags_text(wanted), choices), quoted_list(choices));
}

void write_graph_def(const std::string& path, const GraphDef& graph) {
  const Writer message = graph_message(graph);
  OutputFile file(path);
  if (path.ends_with(".pbtxt")) {
    file.write(graph_def_text(message.str()));
  } else {
    message.write_to([&](std::string_view piece) { file.write(piece); });
  }
  file.commit();
}

}  // namespace headrace::formats
