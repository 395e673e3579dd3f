#pragma once

#include "runtime/frame.h"

namespace headrace::runtime {

/// The sizes and the states of a loop whose shapes change, from its first trip to its last.
class ResizedLoop {
 public:
  /// Sets the carried sizes, and gives the body its first states.
  ResizedLoop(const LoopStep& loop, Frame& caller, Frame& body, const CallSizes& sizes);

  /// Goes on to the sizes and the states that the trip which has just ended gave.
  void advance();
  /// Hands the last states to the caller.
  void finish();

 private:
  /// Moves what a state holds to the start of a new tensor of the state's present shape.
  void move_in(size_t index, const Tensor& contents);

  const LoopStep& loop_;
  Frame& caller_;
  Frame& body_;
  CallSizes sizes_;
  std::vector<Tensor> states_;
  Shape next_sizes_;
};

}  // namespace headrace::runtime
