#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "headrace/variable.h"
#include "interpreter.h"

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
  std::shared_ptr<Mirror> mirror;
  int datatype = 0;  ///< TensorFlow's number for its dtype.
  bool written = false;
};

/// The variables of one trace.
class VariableSet {
 public:
  /// `assign_all` is None, or names a TensorFlow function that takes the handles of the written
  /// variables and then their new values.
  VariableSet(std::vector<VariableUse> uses, nb::object assign_all);

  bool empty() const { return uses_.empty(); }

 private:
  friend class Visit;
  std::vector<VariableUse> uses_;
  size_t written_ = 0;
  nb::object read_attributes_;
  nb::object assign_all_;
};

/// The time during which the engine has a set's variables. Visits that only read may overlap; one
/// that writes keeps every later visit waiting. All methods need the GIL.
class Visit {
 public:
  /// Whether this thread is inside a visit, as a signal handler can be. It cannot start another.
  static bool in_progress();

  /// Brings the engine's variables up to date. `handles` has TensorFlow's, in the set's order.
  /// `exclusive` keeps later visits waiting even if this one only reads.
  Visit(const VariableSet& set, nb::list handles, bool exclusive);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  /// Gives TensorFlow what the engine has written.
  void finish();

 private:
  void refresh();
  void borrow_for_writing(size_t index);

  const VariableSet& set_;
  nb::list handles_;
  std::unique_lock<std::timed_mutex> lock_;
  bool is_reader_ = false;
  /// The eager tensors whose buffers the engine may write, by position in the set.
  std::map<size_t, nb::object> borrowed_;
};

}  // namespace headrace::python
