#include "cli/input_options.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "cli/made_up.h"
#include "cli/terminal.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/input_spec.h"
#include "formats/tensors/json.h"
#include "formats/tensors/tensor_file.h"

namespace headrace::cli {
namespace {

constexpr int kDefaultLength = 128;

bool is_there(const std::string& path) {
  std::error_code error;
  return path == "-" || std::filesystem::exists(path, error);
}

bool looks_like_value(std::string_view text) {
  return text.find_first_of("[({\"'") == 0 || formats::is_number_text(text);
}

// saved_model_cli separates its inputs with semicolons. One inside quotes is part of a value.
std::vector<std::string> assignments_in(const std::string& list) {
  std::vector<std::string> parts(1);
  char quote = '\0';
  for (const char c : list) {
    if (c == ';' && quote == '\0') {
      parts.emplace_back();
      continue;
    }
    const bool in_value =
        parts.back().find_first_of("[(") != std::string::npos || parts.back().ends_with('=');
    if (c == quote && !parts.back().ends_with('\\')) {
      quote = '\0';
    } else if (quote == '\0' && in_value && (c == '"' || c == '\'')) {
      quote = c;
    }
    parts.back() += c;
  }
  std::erase_if(parts, [](const std::string& part) { return trimmed(part).empty(); });
  return parts;
}

// "1,128", "1x128" or "[1, 128]".
Shape parse_shape(std::string text) {
  std::erase_if(text,
                [](char c) { return std::string_view("[]() ").find(c) != std::string_view::npos; });
  std::replace(text.begin(), text.end(), 'x', ',');
  Shape shape;
  for (const std::string& extent : split_text(text, ',')) {
    if (!extent.empty()) shape.push_back(whole_number(extent, 0));
  }
  return shape;
}

Tensor filled(const TensorSpec& spec, const Shape& shape, double value) {
  Tensor tensor = Tensor::empty(spec.dtype.value_or(DType::F32), shape);
  const Tensor element = scalar_of(tensor.dtype(), value);
  for (int64_t i = 0; i < tensor.size(); ++i) copy_elements(tensor, i, element, 0, 1);
  return tensor;
}

Tensor evaluate(const std::string& expression, const TensorSpec& spec) {
  for (const auto& [call, value] : {std::pair{"np.zeros(", 0.0}, {"np.ones(", 1.0}}) {
    if (!expression.starts_with(call) || !expression.ends_with(')')) continue;
    const std::string shape = expression.substr(expression.find('('));
    if (shape.find_first_not_of("0123456789,[]() ") == std::string::npos) {
      return filled(spec, parse_shape(shape), value);
    }
  }
  require(!expression.starts_with("np."),
          "{} needs Python; only literals, np.zeros(SHAPE) and np.ones(SHAPE) work here. Save the "
          "array with `numpy.save` and give the file",
          in_quotes(expression));
  try {
    return formats::parse_json(expression, {&spec, 1}, "").begin()->second;
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", in_quotes(expression), error.what());
  }
}

// FILE or FILE[MEMBER].
NamedTensors read_file(const std::string& text, std::span<const TensorSpec> inputs,
                       std::optional<bool> csv_header) {
  const size_t bracket = text.rfind('[');
  if (is_there(text) || !text.ends_with(']') || bracket == std::string::npos) {
    return formats::read_tensor_file(text, inputs, {"", csv_header});
  }
  const std::string member = text.substr(bracket + 1, text.size() - bracket - 2);
  return formats::read_tensor_file(text.substr(0, bracket), inputs, {member, csv_header});
}

// Notes that an input has been given, and refuses a second value. A signature may have two keys for
// one tensor; those are not repeats, and the later value counts.
int claim(const Model& model, const std::string& name, std::set<const TensorSpec*>& taken) {
  const int index = model.input_index(name);
  if (!taken.insert(formats::find_input(model.inputs(), name)).second) {
    throw UsageError("the input " + in_quotes(name) + " is given twice");
  }
  return index;
}

// The extent of this axis in an input of the same rank that leaves it open too, if one is given.
std::optional<int64_t> extent_in_given(const Model& model, const std::vector<Tensor>& inputs,
                                       size_t rank, size_t axis) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Shape>& declared = model.inputs()[i].shape;
    if (!inputs[i].defined() || !declared || declared->size() != inputs[i].shape().size()) continue;
    const bool comparable = declared->size() == rank || (axis == 0 && !declared->empty());
    if (comparable && (*declared)[axis] < 0) return inputs[i].shape()[axis];
  }
  return std::nullopt;
}

}  // namespace

InputOptions::InputOptions(Command& command, Missing missing) : missing_(missing) {
  command.add({"-i,--input", "[NAME=]FILE",
               "A .npy, .npz, JSON or CSV file, or a value such as [1,2]",
               [this](const std::string& text) { add(Kind::FileOrValue, text); }, true});
  const auto add_list = [&](const char* name, const char* form, const char* help, Kind kind) {
    command.add({name, form, help,
                 [this, kind](const std::string& list) {
                   for (const std::string& text : assignments_in(list)) add(kind, text);
                 },
                 true});
  };
  add_list("--inputs", "NAME=FILE;...", "Several files at once", Kind::FileOrValue);
  add_list("--input_exprs", "NAME=VALUE;...", "Values as Python literals", Kind::Expression);
  add_list("--input_examples", "NAME=LIST;...", R"(tf.train.Examples, such as [{"age":[22]}])",
           Kind::Examples);
  command.add({"--csv-header", "yes|no",
               "Whether a CSV file starts with names (decided by its first row)",
               [this](const std::string& text) {
                 if (text != "yes" && text != "no")
                   throw UsageError("expected yes or no, got " + in_quotes(text));
                 csv_header_ = text == "yes";
               }});
  if (missing != Missing::MadeUp) return;
  command.option("--batch", "N", "The first extent of made-up inputs, where it is open (1)",
                 batch_);
  command.option("--length", "N", "Their other open extents (128)", length_);
  command.add({"--shape", "NAME=N,...", "The whole shape of one made-up input",
               [this](const std::string& text) {
                 const size_t equals = text.find('=');
                 if (equals == std::string::npos)
                   throw UsageError("expected a name and a shape, such as x=1,128");
                 shapes_.emplace_back(text.substr(0, equals), parse_shape(text.substr(equals + 1)));
               },
               true});
}

void InputOptions::add(Kind kind, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  const bool named = equals != std::string::npos && !is_there(assignment) &&
                     assignment.find_first_of("[({\"'") > equals;
  Given given{kind, named ? std::string(trimmed(assignment.substr(0, equals))) : "",
              named ? assignment.substr(equals + 1) : assignment};
  if (given.text.empty() || (given.name.empty() && (named || kind != Kind::FileOrValue))) {
    throw UsageError("expected NAME=VALUE, got " + in_quotes(assignment));
  }
  // A shell leaves the tilde of NAME=~/FILE alone.
  const char* home = std::getenv("HOME");
  if (given.text.starts_with("~/") && home != nullptr) given.text.replace(0, 1, home);
  given_.push_back(std::move(given));
}

std::vector<std::string> InputOptions::names() const {
  std::vector<std::string> names;
  for (const Given& given : given_) {
    if (given.name.empty()) return {};
    if (std::find(names.begin(), names.end(), given.name) == names.end())
      names.push_back(given.name);
  }
  return names;
}

Tensor InputOptions::read_one(const Given& given, const TensorSpec& spec) const {
  if (given.kind == Kind::Examples) return formats::parse_examples(given.text);
  if (given.kind == Kind::Expression || (!is_there(given.text) && looks_like_value(given.text))) {
    return evaluate(std::string(trimmed(given.text)), spec);
  }
  try {
    return read_file(given.text, {&spec, 1}, csv_header_).begin()->second;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotFound || spec.dtype != DType::String) throw;
    fail(error.code(), "{}. To give the text itself, keep it in quotes: {}='\"text\"'",
         error.what(), given.name);
  }
}

std::vector<Tensor> InputOptions::read(const Model& model) {
  const Progress progress("Reading the inputs");
  std::vector<Tensor> inputs(model.inputs().size());
  std::set<const TensorSpec*> taken;
  // Named inputs come last, so that they replace those in a file of several.
  for (const Given& given : given_) {
    if (!given.name.empty()) continue;
    const NamedTensors tensors = !is_there(given.text) && looks_like_value(given.text)
                                     ? formats::parse_json(given.text, model.inputs(), "")
                                     : read_file(given.text, model.inputs(), csv_header_);
    for (const auto& [name, tensor] : tensors) inputs[claim(model, name, taken)] = tensor;
  }
  // As in saved_model_cli, an expression replaces a file, and examples replace both.
  for (const Kind kind : {Kind::FileOrValue, Kind::Expression, Kind::Examples}) {
    taken.clear();
    for (const Given& given : given_) {
      if (given.name.empty() || given.kind != kind) continue;
      const int index = claim(model, given.name, taken);
      inputs[index] = read_one(given, model.inputs()[index]);
    }
  }
  if (missing_ == Missing::MadeUp) make_up(model, inputs);
  return inputs;
}

void InputOptions::make_up(const Model& model, std::vector<Tensor>& inputs) {
  const auto invent = [&](size_t index, const Shape& shape) {
    const TensorSpec& spec = model.inputs()[index];
    inputs[index] = made_up_tensor(spec.dtype.value_or(DType::F32), shape);
    made_up_.push_back(spec.name);
  };
  for (const auto& [name, shape] : shapes_) {
    const int index = model.input_index(name);
    if (inputs[index].defined())
      throw UsageError("--shape is for made-up inputs, but " + in_quotes(name) + " is given");
    invent(index, shape);
  }
  bool used_batch = false;
  bool used_length = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = model.inputs()[i];
    if (inputs[i].defined() || !spec.required) continue;
    require(spec.shape.has_value(),
            "the model does not say what shape the input {} has; give it with --shape {}=N,... or "
            "--input",
            in_quotes(spec.name), spec.name);
    Shape shape = spec.shape.value_or(Shape{});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      (axis == 0 ? used_batch : used_length) = true;
      const int asked = axis == 0 ? batch_ : length_;
      shape[axis] = asked > 0 ? asked
                              : extent_in_given(model, inputs, shape.size(), axis)
                                    .value_or(axis == 0 ? 1 : kDefaultLength);
    }
    invent(i, shape);
  }
  if (batch_ > 0 && !used_batch)
    print_error("--batch has no effect: no made-up input has an open first extent");
  if (length_ > 0 && !used_length)
    print_error("--length has no effect: no made-up input has an open extent after its first");
}

}  // namespace headrace::cli
