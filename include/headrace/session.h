#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/model.h"

namespace headrace {

namespace engine {
class SessionCore;
class SessionProgram;
}  // namespace engine

struct SessionOptions {
  /// The most threads that a run may use; 0 for the process's whole budget.
  int threads = 0;
  /// Without it, a run that needs an op which headrace lacks is refused with Unimplemented.
  std::optional<Fallback> fallback;
  /// For inference. The first run that does more than initialise, restore or save turns the
  /// variables that it does not write into constants, as loading a Model does. Runs can then
  /// overlap, and are faster. A later run may still write them, but every plan is then made anew.
  bool freezes_variables = false;
};

/// What one run is given, what it gives, and what else it does.
struct RunSpec {
  /// Names of tensors; "x" and "x:0" are alike.
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  /// Names of nodes that run though no fetch needs them.
  std::vector<std::string> targets;
};

/// TensorFlow 1's session: a graph that can grow, and one store of variables, tables and random
/// state, which all of its runs share. As in TensorFlow, the graph may read and write any file.
///
///     Session session;
///     session.extend(graph_def);
///     session.run({}, {}, {"init"});
///     Tensor loss = session.run({{"x", x}}, {"loss"}, {"train"})[0];
///
/// Any number of threads may use it at once, and copies share everything. A run that fails leaves
/// the variables as they were. Runs that use variables or random state take turns, so the fallback
/// must not wait, in the middle of one such run, for another.
class Session {
 public:
  /// One RunSpec, ready to run without a look at any name. It keeps its session alive.
  class Callable {
   public:
    /// The tensors are in the order of the spec's names. A feed must have the dtype of its tensor,
    /// but need not have a placeholder's shape. Feeds are neither written nor kept, and the results
    /// are the caller's own.
    void run(std::span<const Tensor> feeds, std::span<Tensor> fetches,
             const RunOptions& options = {}) const;
    /// The op types that the fallback runs, sorted.
    std::vector<std::string> fallback_ops() const;

   private:
    friend Session;
    Callable(std::shared_ptr<engine::SessionCore> core,
             std::shared_ptr<engine::SessionProgram> program);
    std::shared_ptr<engine::SessionCore> core_;
    std::shared_ptr<engine::SessionProgram> program_;
  };

  /// A session with an empty graph.
  explicit Session(const SessionOptions& options = {});
  /// A session with the graph of a SavedModel, whose variables have been restored and whose tables
  /// have been filled. `tags` are as in LoadOptions.
  static Session load(const std::filesystem::path& path,
                      const std::optional<std::vector<std::string>>& tags = {},
                      const SessionOptions& options = {});

  /// Adds the nodes and functions of a serialised GraphDef, which may refer to earlier ones. Adds
  /// nothing and throws if a node's name is taken. A function whose name is taken is ignored.
  void extend(std::string_view graph_def) const;

  /// Throws if a name is unknown, a needed placeholder is not fed, or an op cannot run. Equal specs
  /// share their plans.
  Callable prepare(const RunSpec& spec) const;
  /// Prepares and runs, and gives the fetches in order.
  std::vector<Tensor> run(const NamedTensors& feeds, const std::vector<std::string>& fetches,
                          const std::vector<std::string>& targets = {},
                          const RunOptions& options = {}) const;

  /// Rewinds the stateful random ops to their seeds.
  void reset_random() const;

 private:
  explicit Session(std::shared_ptr<engine::SessionCore> core);
  std::shared_ptr<engine::SessionCore> core_;
};

}  // namespace headrace
