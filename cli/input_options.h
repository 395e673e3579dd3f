#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "headrace/model.h"

namespace headrace::cli {

/// --input, and saved_model_cli's --inputs, --input_exprs and --input_examples.
class InputOptions {
 public:
  /// What becomes of a required input that is not given. MadeUp adds --batch, --length and --shape.
  enum class Missing : uint8_t { LeftOut, MadeUp };

  InputOptions(Command& command, Missing missing);
  InputOptions(const InputOptions&) = delete;
  InputOptions& operator=(const InputOptions&) = delete;
  ~InputOptions() = default;

  /// The names on the command line, or none if a file gives inputs without naming them.
  std::vector<std::string> names() const;
  /// In the order of `model.inputs()`, for the positional `Model::run`.
  std::vector<Tensor> read(const Model& model);
  /// The inputs that `read` made up.
  const std::vector<std::string>& made_up() const { return made_up_; }

 private:
  enum class Kind : uint8_t { FileOrValue, Expression, Examples };
  struct Given {
    Kind kind;
    std::string name;
    std::string text;
  };
  void add(Kind kind, const std::string& assignment);
  Tensor read_one(const Given& given, const TensorSpec& spec) const;
  void make_up(const Model& model, std::vector<Tensor>& inputs);

  Missing missing_;
  std::vector<Given> given_;
  std::optional<bool> csv_header_;
  int batch_ = 0;
  int length_ = 0;
  std::vector<std::pair<std::string, Shape>> shapes_;
  std::vector<std::string> made_up_;
};

}  // namespace headrace::cli
