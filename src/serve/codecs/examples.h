#pragma once

// What Classify and Regress feed to a signature, and what they take from its outputs.

#include <span>
#include <string>
#include <vector>

#include "headrace/model.h"

namespace headrace::serve {

/// Serialised tf.train.Examples, and one whose features they all share.
struct Examples {
  std::vector<std::string> list;
  std::string context;

  /// The size of `joined()`. Throws InvalidArgument if there are no examples, or if it is past
  /// `limit`.
  int64_t claimed_bytes(int64_t limit) const;
  /// A vector with the context before each example, which therefore wins a feature that both have.
  Tensor joined() const;
};

/// The outputs `classes` and `scores`, of which one may be missing.
class Classifications {
 public:
  /// Throws InvalidArgument unless they are matrices with a row for each example.
  Classifications(std::span<const TensorSpec> specs, std::span<const Tensor> outputs,
                  int64_t examples);

  int64_t examples() const { return examples_; }
  int64_t classes() const { return classes_; }
  /// Empty, or zero, where that output is missing.
  std::string_view label(int64_t example, int64_t choice) const;
  float score(int64_t example, int64_t choice) const;

 private:
  Tensor labels_;
  Tensor scores_;
  int64_t examples_;
  int64_t classes_ = 0;
};

/// The output `outputs`. Throws InvalidArgument unless it has one float for each example.
std::span<const float> regressions_in(std::span<const TensorSpec> specs,
                                      std::span<const Tensor> outputs, int64_t examples);

}  // namespace headrace::serve
