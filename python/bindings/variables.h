#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "headrace/variable.h"
#include "interpreter.h"
#include "loans.h"

namespace headrace::python {

/// The engine's side of a TensorFlow variable. Between calls, TensorFlow's side is the truth.
struct Mirror {
  Variable variable;
  /// The value that both sides last agreed on. While it is held, TensorFlow must move the variable
  /// to another buffer to write it, so an unchanged address means an unchanged value.
  Tensor agreed;
  uint64_t agreed_version = 0;
};

/// A variable as one trace uses it.
struct VariableUse {
  /// If the trace writes the variable, no other trace may have this mirror.
  std::shared_ptr<Mirror> mirror;
  int datatype = 0;  ///< TensorFlow's number for its dtype.
  /// No value if the trace only reads it.
  std::optional<Update> update;
  /// For a written variable, the mirror of the traces that only read it, if that is known.
  std::shared_ptr<Mirror> readers;
};

/// The variables of one trace.
class VariableSet {
 public:
  /// `assign_all` is None, or names a TensorFlow function that takes the handles of the written
  /// variables and then their new values. `exclusive` makes calls take turns even if they only
  /// read.
  VariableSet(std::vector<VariableUse> uses, nb::object assign_all, bool exclusive);

 private:
  friend class Visit;
  /// What the calls take turns by. A child process gets a new one, as its holder may be gone.
  std::timed_mutex& turn() const;

  std::vector<VariableUse> uses_;
  /// The positions of those that are only read, and the attributes of the op that reads them.
  std::vector<size_t> read_;
  nb::object read_attributes_;
  Written written_;
  bool takes_turns_;
  mutable std::unique_ptr<std::timed_mutex> turn_;
  mutable int turn_generation_ = -1;
};

/// The time during which the engine has a set's variables. Visits that only read may overlap. One
/// that writes keeps later visits waiting, except while it is paused. All methods need the GIL.
class Visit {
 public:
  /// This thread's visit, or null. A signal handler can be inside one, and cannot start another.
  static Visit* current();
  /// The visit of this thread's innermost call, which may have no variables, or null.
  static Visit* innermost();

  /// Waits until no visit has variables locked, and keeps it so until `after_fork`.
  static void before_fork();
  static void after_fork(bool in_child);

  /// Brings the engine's variables up to date. `handles` has TensorFlow's, in the set's order, and
  /// must outlive the visit.
  Visit(const VariableSet& set, const nb::list& handles);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  /// Gives TensorFlow what the engine has written, and unlocks the variables.
  void finish();
  /// After `finish`, takes the written variables again for another step.
  void restart();

  /// Finishes, and lets any other call run until `enter`, even one on this thread or of this trace.
  /// The engine must have committed its writes and let go of the variables.
  void leave();
  /// Takes the variables as they are now.
  void enter();

  /// Unlocks the variables between two stages, for code that may use them. Returns whether they
  /// were locked, in which case the engine must not go on before `resume`.
  bool pause();
  void resume();

  /// `PyErr_CheckSignals` for a running engine. It unlocks the variables for good if a handler in
  /// Python is about to run, or if a long call keeps others waiting.
  int check_signals();

 private:
  /// Marks this thread as visiting for as long as it lives.
  struct Presence {
    explicit Presence(Visit* visit);
    Presence(const Presence&) = delete;
    Presence& operator=(const Presence&) = delete;
    ~Presence();
  };

  void refresh(const nb::list& handles) const;
  void lend();
  void detach();

  const VariableSet& set_;
  const nb::list& handles_;
  Visit* outer_;
  std::optional<Presence> presence_;
  std::unique_lock<std::timed_mutex> turn_;
  std::unique_lock<std::timed_mutex> gate_;
  std::optional<Loans> loans_;
  std::chrono::steady_clock::time_point lent_at_;
};

}  // namespace headrace::python
