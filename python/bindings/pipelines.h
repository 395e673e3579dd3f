#pragma once

#include "base/fork.h"
#include "data/cursor.h"
#include "interpreter.h"

namespace headrace::python {

/// One pass over an input pipeline. Threads that draw from it take turns. All methods need the GIL,
/// and raise TensorFlow's exceptions.
class DataIterator {
 public:
  explicit DataIterator(const data::StepPtr& step) { restart(step); }
  DataIterator(const DataIterator&) = delete;
  DataIterator& operator=(const DataIterator&) = delete;
  ~DataIterator();

  /// Drops the pass, and starts one over `step`.
  void restart(const data::StepPtr& step);
  /// The parts of the next element, or no value at the end.
  std::optional<data::Tensors> next();
  /// How many times `next` has been called.
  int64_t calls() const { return calls_; }

 private:
  AbandonableMutex mutex_;
  data::CursorPtr cursor_;
  int64_t calls_ = 0;
};

/// Shares the elements of a list of eager tensors.
data::Tensors from_tensorflow_list(nb::handle list);

/// Adds the ops with which a trace draws from iterators, if `runner` serves a trace that has them.
Fallback with_iterator_ops(Fallback fallback, const nb::object& runner);

}  // namespace headrace::python
