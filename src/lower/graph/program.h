#pragma once

// A TensorFlow graph with its calls inlined, its loops structured and its dead nodes dropped. This
// is done once for a model; each new shape is then lowered from the result.

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "headrace/model.h"
#include "lower/op.h"

namespace headrace::lower {

inline constexpr int64_t kMaxProgramNodes = 2'000'000;
/// For calls, loops and branches together.
inline constexpr int kMaxNesting = 100;

/// Numbers a value within its block.
using Slot = int32_t;
inline constexpr Slot kNoSlot = -1;

struct Block;

struct OpNode {
  enum class Kind : uint8_t {
    Plain,
    Merge,  ///< Runs though some inputs are dead.
    Loop,   ///< Bodies: the condition and the body, which both take all the inputs.
    If,     ///< Bodies: else and then, which take the inputs after the first.
    Case,
  };
  Kind kind = Kind::Plain;
  const formats::NodeDef* def = nullptr;
  /// Null if headrace lacks the op.
  const OpDef* op = nullptr;
  ir::OriginPtr origin;
  /// Unique in the program.
  int serial = 0;
  bool is_stateful = false;
  /// kNoSlot for an operand of a loop or a branch that nothing needs.
  std::vector<Slot> inputs;
  /// The `done` slots of the nodes that must run first.
  std::vector<Slot> controls;
  /// kNoSlot, or missing, where nothing reads the output.
  std::vector<Slot> outputs;
  Slot done = kNoSlot;
  std::vector<Block> bodies;
};

/// What a loop's body does to one of its variables, as far as the graph shows.
enum class Change : uint8_t { None, Adds, Other };

/// Nodes in an order in which they can run. The first slots are the parameters.
struct Block {
  std::vector<OpNode> nodes;
  int num_params = 0;
  int num_slots = 0;
  /// kNoSlot where nothing needs the result.
  std::vector<Slot> results;
  /// The `done` slots of the nodes that run for their effects.
  std::vector<Slot> targets;
  /// For the body of a loop: one for each result.
  std::vector<Change> changes;
};

/// What to run of a graph.
struct Selection {
  /// Of two that name one tensor, the later counts.
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
  std::optional<Fallback> fallback;
  /// Whether the fallback may be given ops that write files.
  bool may_write_files = false;
  /// Keeps only the save ops that the targets lead to, without their file names.
  bool saves_only = false;
};

struct Program {
  std::shared_ptr<const formats::GraphDef> graph;
  /// Its parameters are the feeds, and its results the fetches.
  Block main;

  std::set<std::string> unsupported_ops;
  std::set<std::string> fallback_ops;
  /// Placeholders that are needed and not fed.
  std::vector<std::string> missing_feeds;
  std::vector<bool> feed_is_used;
  /// Whether the feed is the handle of a variable that may be written.
  std::vector<bool> feed_is_written;
  /// The `resource_key`s of the variables that may be written.
  std::set<std::string> written_variables;
  /// The `source` attributes of its TensorArray gradients.
  std::set<std::string> gradient_sources;

  /// What the nodes point to, beside `graph` and the op table.
  std::deque<formats::NodeDef> own_defs;
  std::deque<OpDef> own_ops;
};

/// Throws on a malformed graph. Missing ops and feeds are only noted: see `require_runnable`.
std::unique_ptr<Program> flatten(std::shared_ptr<const formats::GraphDef> graph,
                                 const Selection& selection);
/// Drops what the results and targets do not need, and fills in what the program knows of itself.
void prune(Program& program, bool saves_only);
/// Throws an error that lists all the missing ops, or else all the missing feeds.
void require_runnable(const Program& program);

/// What identifies the variable or the table that a node creates.
std::string resource_key(const formats::NodeDef& def, const std::string& name);
/// Whether the op creates a variable that lives from call to call.
bool is_variable_op(std::string_view op);
bool is_placeholder_op(std::string_view op);

}  // namespace headrace::lower
