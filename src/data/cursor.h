#pragma once

// A cursor is one pass over a step. It asks its inputs for elements in the order in which
// TensorFlow's iterator does, since a shuffle draws new seeds whenever a pass over it starts.

#include <algorithm>
#include <exception>
#include <memory>

#include "base/workers.h"
#include "data/step.h"
#include "headrace/error.h"

namespace headrace::data {

/// What a request for an element says about the requests that will follow it.
struct Demand {
  Workers& workers;
  /// How many elements are sure to be asked for, this one included. A `map` computes them side by
  /// side, which changes nothing but the time that they take.
  int64_t count = 1;

  Demand of(int64_t elements) const { return {workers, std::clamp<int64_t>(elements, 1, kMost)}; }
  static constexpr int64_t kMost = int64_t{1} << 30;
};

class Cursor {
 public:
  Cursor() = default;
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  virtual ~Cursor() = default;

  /// Sets `element`, or returns false at the end. An Error stands for one element, so the pass may
  /// go on after it.
  virtual bool next(Element& element, Demand demand) = 0;
};
using CursorPtr = std::unique_ptr<Cursor>;

/// What one call of `next` gave, kept for later.
struct Outcome {
  Element element;
  std::exception_ptr error;
  bool is_end = false;

  /// An interruption is thrown at once.
  static Outcome of(Cursor& cursor, Demand demand);
  /// Ends as that call did.
  bool deliver(Element& to);
};

/// What a function gave to the dataset that it made.
struct Scope {
  Tensors results;
  /// The group of elements that `group_by_window` passed to it.
  Elements window;
};

/// A step, together with the values of its arguments.
struct Place {
  StepPtr step;
  std::shared_ptr<const Scope> scope;

  const Tensor& value_of(const Argument& argument) const;
  const Tensor& argument(size_t index) const { return value_of(step->arguments.at(index)); }
  Tensors arguments() const;
  /// An argument that is an integer or a bool scalar.
  int64_t integer(size_t index) const;
  CursorPtr open_input(size_t index = 0) const;
};

CursorPtr open(const Place& place);

/// Words for the end of a message that name the element's file, if it has one.
std::string whence(const Element& element);

// Each of these starts a pass over one kind of step. The comments list its arguments.

CursorPtr open_range(const Place& place);    ///< Start, stop, step, and a scalar of the dtype.
CursorPtr open_slices(const Place& place);   ///< The tensors.
CursorPtr open_tensors(const Place& place);  ///< The tensors.
CursorPtr open_window(const Place& place);
CursorPtr open_foreign(const Place& place);
CursorPtr open_records(const Place& place);  ///< The names of the files, and their compression.
CursorPtr open_elements(Elements elements);

CursorPtr open_take(const Place& place);    ///< The count.
CursorPtr open_skip(const Place& place);    ///< The count.
CursorPtr open_shard(const Place& place);   ///< The number of shards, and the index.
CursorPtr open_repeat(const Place& place);  ///< The count.
CursorPtr open_concatenate(const Place& place);
/// For each input, how many of its elements may be computed before they are asked for.
CursorPtr open_zip(const Place& place);
CursorPtr open_cache(const Place& place);  ///< The input's length, or a negative number.
CursorPtr open_ignore_errors(const Place& place);
CursorPtr open_shuffle(const Place& place);   ///< The buffer's size, and the number of epochs.
CursorPtr open_prefetch(const Place& place);  ///< The buffer's size.

/// The size, whether to drop a short batch, and whether an error uses up the rest of its batch.
CursorPtr open_batch(const Place& place);
/// The size, whether to drop a short batch, a shape for each part, and a filler for each part.
CursorPtr open_padded_batch(const Place& place);
CursorPtr open_unbatch(const Place& place);

CursorPtr open_map(const Place& place);         ///< How many elements it may compute unasked.
CursorPtr open_filter(const Place& place);      ///< The same.
CursorPtr open_interleave(const Place& place);  ///< The lengths of a cycle and of a block.
/// Its functions give a key, a key's window size, and the results for the body.
CursorPtr open_group_by_window(const Place& place);

}  // namespace headrace::data
