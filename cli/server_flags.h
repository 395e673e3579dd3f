#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/command.h"
#include "serve/options.h"

namespace headrace::cli {

/// Whether the program was started through a link named tensorflow_model_server.
bool runs_as_tensorflow_server();

/// The options of `headrace serve`, which include the flags of tensorflow_model_server.
class ServerFlags {
 public:
  explicit ServerFlags(Command& command);
  ServerFlags(const ServerFlags&) = delete;
  ServerFlags& operator=(const ServerFlags&) = delete;
  ~ServerFlags() = default;

  /// TensorFlow's flags may be empty or stand bare for true, and many mean nothing here.
  std::vector<std::string> in_usual_form(std::vector<std::string> words, const Command& command);
  /// Also logs the flags that have no effect. Throws a UsageError if some contradict each other.
  serve::ServerOptions options();

 private:
  void add_model_flags(Command& command);
  void add_network_flags(Command& command);
  void add_limits(Command& command);
  void read_channel_arguments(const std::string& list);
  void choose_model();

  serve::ServerOptions options_;
  std::string model_;
  std::optional<std::string> name_;
  int session_threads_ = 0;
  int intra_op_threads_ = 0;
  int inter_op_threads_ = 0;
  std::set<std::string> without_effect_;
};

}  // namespace headrace::cli
