#pragma once

// Weights that a variable holds.
//
// A plan that only reads a variable treats it as a constant whose elements it may not look at. What
// the passes derive from it, such as its packed form, is a recipe. A call follows the recipe only
// if the variable has been written since it was last followed. So one plan serves every value, and
// an answer does not depend on how often the variable changes.

#include <functional>
#include <memory>
#include <optional>

#include "base/constant.h"
#include "base/fork.h"
#include "base/workers.h"

namespace headrace {

/// How a Constant follows from a variable. Thread-safe.
class Versioned {
 public:
  using Derive = std::function<void(const Tensor& from, const Tensor& to, Workers& workers)>;

  /// The constant that stands for a variable, under any number that the caller gives it.
  static ConstantPtr of_variable(int variable, DType dtype, Shape shape, bool looks_learnt);
  /// The constant that `derive` writes into `room`. It does so now, unless `from` is versioned.
  static ConstantPtr derived(const ConstantPtr& from, Tensor room, Derive derive, Workers& workers);

  int variable() const { return variable_; }
  /// Whether the variable is known to hold learnt weights, as passes/noise.h defines them. Whoever
  /// claims that must check it again for each value.
  bool looks_learnt() const { return looks_learnt_; }
  bool is_derived() const { return from_ != nullptr; }

  /// The derived elements when the variable holds `value`. Equal versions must mean equal values;
  /// without a version, the elements are always derived anew. Nothing changes them while the result
  /// is held, and no hold on `value` is kept.
  std::shared_ptr<const Tensor> at(const Tensor& value, std::optional<uint64_t> version,
                                   Workers& workers) const;

 private:
  void fill(const Tensor& value, const Tensor& to, Workers& workers) const;

  int variable_ = 0;
  bool looks_learnt_ = false;
  ConstantPtr from_;
  Derive derive_;
  DType dtype_ = DType::F32;
  Shape shape_;

  mutable ForkSafe<> mutex_;
  mutable std::shared_ptr<const Tensor> kept_;
  mutable std::optional<uint64_t> kept_version_;
};

}  // namespace headrace
