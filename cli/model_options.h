#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "headrace/model.h"

namespace headrace::cli {

/// MODEL, --signature, --tags, --feed, --fetch, --follow-links, --precision and --keep, and
/// saved_model_cli's names for them.
class ModelOptions {
 public:
  explicit ModelOptions(Command& command);
  ModelOptions(const ModelOptions&) = delete;
  ModelOptions& operator=(const ModelOptions&) = delete;
  ~ModelOptions() = default;

  /// Throws a UsageError unless exactly one of MODEL and --dir was given.
  const std::string& path() const;
  const std::optional<std::string>& signature() const { return signature_; }
  /// `given` names the tensors that a GraphDef is fed, unless it is empty or --feed does.
  Model load(const std::vector<std::string>& given = {}) const;
  /// The options that `load` uses.
  LoadOptions load_options(const std::vector<std::string>& given = {}) const;

 private:
  std::string path_;
  std::string dir_;
  std::optional<std::string> signature_;
  std::optional<std::string> tags_;
  std::vector<std::string> feeds_;
  std::vector<std::string> fetches_;
  bool follow_links_ = false;
  Precision precision_ = Precision::Original;
  std::vector<std::string> keep_;
};

}  // namespace headrace::cli
