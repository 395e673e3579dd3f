#pragma once

// The programs of a session share its state, and may write files.

#include <map>
#include <string>

#include "base/fork.h"
#include "lower/graph/program.h"

namespace headrace::lower {

/// Gives a node one serial number in every program that holds it. A node's own state is found by
/// that number, so a random op continues its stream whichever fetches lead to it. Thread-safe.
class NodeNumbers {
 public:
  /// `path` names the node and all the calls and loops around it.
  int of(const std::string& path) {
    const std::lock_guard lock(mutex_);
    // These lie past the numbers of programs that are flattened alone.
    const auto next = static_cast<int>(kMaxProgramNodes + 1 + std::ssize(numbers_));
    return numbers_.try_emplace(path, next).first->second;
  }

 private:
  ForkSafe<> mutex_;
  std::map<std::string, int> numbers_;
};

/// Like `flatten`, but the program may also use the ops of `session_op`.
std::unique_ptr<Program> flatten_for_session(std::shared_ptr<const formats::GraphDef> graph,
                                             const Selection& selection, NodeNumbers& numbers);

/// The op of that name among those that write files or destroy variables, or null. They are not in
/// the op table, so that a loaded model can do neither.
const OpDef* session_op(std::string_view name);

}  // namespace headrace::lower
