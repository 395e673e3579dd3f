#pragma once

// An input pipeline is a tree of steps, each of which does what one of tf.data's ops does.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fork.h"
#include "headrace/tensor.h"

namespace headrace::data {

using Tensors = std::vector<Tensor>;

struct Element {
  /// Empty if the element is a row of `whole`, until `cut_out` is called.
  Tensors parts;
  /// The file that it came from, for errors. It may be null.
  std::shared_ptr<const std::string> origin;
  /// Slices are mostly just shuffled and batched, so they get tensors of their own only on demand.
  std::shared_ptr<const Tensors> whole;
  int64_t row = 0;

  /// Sets `parts` if they are not set, and returns them.
  Tensors& cut_out();
};
using Elements = std::shared_ptr<const std::vector<Element>>;

/// A setting of a step, such as the size of its batches.
struct Argument {
  Tensor constant;
  /// In a dataset that a function makes, as `flat_map`'s does: which of that function's results
  /// stands for the constant.
  int result = -1;
};

/// The elements of a `cache`, which every pass over the dataset shares.
class Cache {
 public:
  /// Null until a pass has been completed.
  Elements elements() const;
  /// Only the first call counts.
  void complete(std::vector<Element> elements);

 private:
  mutable ForkSafe<> mutex_;
  Elements elements_;
};

struct Seeds {
  uint64_t first = 0;
  uint64_t second = 0;
};

/// Sets the parts of the next element and returns true, or returns false at the end.
using ForeignPass = std::function<bool(Tensors&)>;

class Function;
struct Step;
using StepPtr = std::shared_ptr<const Step>;

struct Step {
  /// One of the names in cursor.cpp. cursor.h lists the arguments of each.
  std::string op;
  std::vector<StepPtr> inputs;
  std::vector<Argument> arguments;
  std::vector<std::shared_ptr<Function>> functions;
  /// The dataset that the last of `functions` makes.
  StepPtr body;
  std::shared_ptr<Cache> cache;
  /// Gives a shuffle its seeds, for one epoch at each call.
  std::function<Seeds()> seeds;
  /// Starts a pass in TensorFlow, given the values of the arguments.
  std::function<ForeignPass(std::span<const Tensor>)> foreign;
};

}  // namespace headrace::data
