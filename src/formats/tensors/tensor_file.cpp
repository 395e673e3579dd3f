#include "formats/tensors/tensor_file.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/models/foreign_file.h"
#include "formats/tensors/csv.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/input_spec.h"
#include "formats/tensors/json.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/zip.h"

namespace headrace::formats {
namespace {

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

NamedTensors parse_npz(std::string_view bytes, std::span<const TensorSpec> inputs,
                       const std::string& wanted) {
  const std::vector<ZipMember> members = parse_zip(bytes);
  std::vector<std::string> names;
  NamedTensors tensors;
  for (const ZipMember& member : members) {
    require(!member.name.starts_with("xl/"), "it is an Excel workbook; save the sheet as CSV");
    if (!member.name.ends_with(".npy")) continue;
    const std::string& name = names.emplace_back(member.name, 0, member.name.size() - 4);
    const TensorSpec* input = wanted.empty() ? find_input(inputs, name) : nullptr;
    // The only array is for the only input, whatever NumPy called it.
    if (wanted.empty() ? input == nullptr && members.size() == 1 : name == wanted) {
      input = &sole_input(inputs);
    }
    if (input == nullptr) continue;
    require(!tensors.contains(input->name), "it has two arrays for {}", in_quotes(input->name));
    tensors[input->name] = parse_npy(member.contents());
  }
  if (wanted.empty()) refuse_misspelt(names, inputs, tensors);
  if (!tensors.empty()) return tensors;
  require(wanted.empty(), "it has no array {}{}; its arrays are {}", in_quotes(wanted),
          suggestion(wanted, names), quoted_list(names));
  fail("its arrays are {}, but the inputs are {}; pick one with NAME=FILE[ARRAY]",
       quoted_list(names), quoted_list(names_of(inputs)));
}

bool starts_as_json(std::string_view bytes) {
  std::string start(bytes.substr(0, 256));
  // Byte-order marks, and the other half of each UTF-16 character.
  std::erase_if(start, [](char c) { return c == '\0' || static_cast<uint8_t>(c) >= 0x80; });
  return trimmed(start).find_first_of("[{") == 0;
}

NamedTensors whole_file(std::string_view bytes, const TensorSpec& input) {
  const Shape shape(input.shape ? input.shape->size() : 0, 1);
  return {{input.name, Tensor::scalar(std::string(bytes)).reshaped(shape)}};
}

}  // namespace

NamedTensors parse_tensor_file(std::string_view bytes, const std::string& name,
                               std::span<const TensorSpec> inputs,
                               const TensorFileOptions& options) {
  const std::string extension = extension_of(name);
  require(!is_lfs_pointer(bytes), "it is {}", kLfsPointer);
  if (is_zip(bytes)) return parse_npz(bytes, inputs, options.member);
  require(extension != ".pkl" && extension != ".pickle",
          "it is a Python pickle, which can run code; save the arrays with `numpy.savez`");
  if (bytes.starts_with(kNpyMagic) || extension == ".npy" || extension == ".npz") {
    return {{sole_input(inputs).name, parse_npy(bytes)}};
  }
  if (extension == ".jsonl" || extension == ".ndjson") {
    return parse_json_lines(bytes, inputs, options.member);
  }
  const bool is_json = extension == ".json";
  const bool is_csv = extension == ".csv" || extension == ".tsv";
  if (!is_json && !is_csv && inputs.size() == 1 && inputs[0].dtype == DType::String) {
    return whole_file(bytes, inputs[0]);
  }
  if (is_json || (!is_csv && starts_as_json(bytes)))
    return parse_json(bytes, inputs, options.member);
  require(is_csv || bytes.find('\0') == std::string_view::npos || bytes.starts_with("\xFF\xFE"),
          "it is not a .npy, .npz, JSON or CSV file");
  return parse_csv(bytes, inputs, {options.csv_header, options.member});
}

NamedTensors read_tensor_file(const std::string& path, std::span<const TensorSpec> inputs,
                              const TensorFileOptions& options) {
  const std::string bytes = read_stream(path == "-" ? "/dev/stdin" : path);
  try {
    return parse_tensor_file(bytes, path, inputs, options);
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", in_quotes(path), error.what());
  }
}

bool is_tensor_file_name(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".npz" || extension == ".npy" || extension == ".json" || extension == ".csv";
}

void write_tensor_file(const std::string& path, const NamedTensors& tensors) {
  require(is_tensor_file_name(path), "{} does not end in .npz, .npy, .json or .csv",
          in_quotes(path));
  const std::string extension = extension_of(path);
  std::string bytes;
  try {
    require(extension != ".npy" || tensors.size() == 1,
            "a .npy file holds one array, but there are {}; write a .npz file", tensors.size());
    if (extension == ".npy") bytes = serialize_npy(tensors.begin()->second);
    if (extension == ".npz") bytes = serialize_npz(tensors);
    if (extension == ".json") bytes = serialize_json(tensors);
    if (extension == ".csv") bytes = serialize_csv(tensors);
  } catch (const Error& error) {
    fail(error.code(), "cannot write {}: {}", in_quotes(path), error.what());
  }
  write_file(path, bytes);
}

}  // namespace headrace::formats
