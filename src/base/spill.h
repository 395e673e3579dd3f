#pragma once

// Tensors that wait in a file. A model that runs on narrow weights still needs the original ones,
// for a checkpoint or another signature, but they need not take up its memory.

#include <memory>

#include "headrace/tensor.h"

namespace headrace {

/// A file without a name, in TMPDIR or else /var/tmp. It goes when its last tensor does.
class SpillFile {
 public:
  SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  /// A read-only copy whose pages come from the file when they are touched. Gives `tensor` itself
  /// if that is small, or if the file cannot take it.
  Tensor spilled(const Tensor& tensor);

 private:
  int descriptor_ = -1;
  size_t end_ = 0;
};

/// Gives back the pages of a spilled tensor that have been touched. Any other is left as it is.
void page_out(const Tensor& tensor);

}  // namespace headrace
