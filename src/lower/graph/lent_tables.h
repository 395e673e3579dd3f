#pragma once

// Lets an op that runs in TensorFlow use one of headrace's lookup tables. TensorFlow cannot read
// those, so the op gets a table of TensorFlow's own with the same contents, which the fallback
// makes by running the usual table ops.

#include <map>

#include "base/fork.h"
#include "headrace/model.h"
#include "kernels/arrays/lookup_table.h"

namespace headrace::lower {

/// Runs one node through the fallback. Thread-safe.
class TableLender {
 public:
  explicit TableLender(const Fallback& fallback) : run_(fallback.run) {}

  /// As `Fallback::run`, but an input may be one of headrace's tables. A table that can no longer
  /// change is copied once. Any other is copied for each call, and back if the op changes the copy.
  std::vector<Tensor> run(const std::string& node, const std::string& library,
                          std::span<const Tensor> inputs, Workers& workers);

 private:
  using Table = std::shared_ptr<kernels::LookupTable>;

  Tensor copy_of(const kernels::LookupTable& table, Workers& workers) const;
  Tensor lasting_copy_of(const Table& table, Workers& workers);
  /// The keys and values in a copy, or nothing if it has yet to be filled.
  std::vector<Tensor> contents_of(const Tensor& copy, const kernels::LookupTable& table) const;

  decltype(Fallback::run) run_;
  ForkSafe<> mutex_;
  /// Guarded by `mutex_`, and only ever added to.
  std::map<Table, Tensor> lasting_copies_;
};

}  // namespace headrace::lower
