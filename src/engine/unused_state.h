#pragma once

// A model may hold state that headrace cannot load, such as a float8 variable or a table that is
// filled from a dataset. That is no reason to refuse a signature which never touches it.

#include <map>
#include <optional>
#include <set>
#include <string>

#include "lower/program.h"

namespace headrace::engine {

class UnusedState {
 public:
  /// Notes the variables and tables that a call can reach.
  void note_uses(const lower::Program& program);

  /// Takes out of a program that restores, initialises or saves the model what headrace cannot run,
  /// with all the state that this touches and all that depends on it. If a call can reach any of
  /// that state, the program is left as it is, and the result says which state it is.
  std::optional<std::string> leave_out(lower::Program& program);

 private:
  std::set<std::string> used_;
  /// What earlier programs have left out, with the cause.
  std::map<std::string, std::string> lost_;
};

}  // namespace headrace::engine
