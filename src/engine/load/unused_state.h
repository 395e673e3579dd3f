#pragma once

// A model may hold state that headrace cannot load, such as a float8 variable or a table that is
// filled from a dataset. That is no reason to refuse a signature which never touches it.

#include <map>
#include <optional>
#include <set>
#include <string>

#include "lower/graph/program.h"

namespace headrace::engine {

/// The names of the variables and tables that a run of the program can reach.
std::set<std::string> state_used_by(const lower::Program& program);

class UnusedState {
 public:
  /// By the name of a variable or a table: what keeps headrace from loading it.
  using Causes = std::map<std::string, std::string>;

  explicit UnusedState(Causes lost = {}) : lost_(std::move(lost)) {}

  /// Notes variables and tables that a call can reach. Throws if one has been left out already.
  void note_uses(const std::set<std::string>& keys);
  const Causes& lost() const { return lost_; }

  /// Takes out of a program that restores, initialises or saves the model what headrace cannot run,
  /// with all the state that this touches and all that depends on it. If a call can reach any of
  /// that state, the program is left as it is, and the result says which state it is.
  std::optional<std::string> leave_out(lower::Program& program);

 private:
  std::set<std::string> used_;
  /// What earlier programs have left out.
  Causes lost_;
};

}  // namespace headrace::engine
