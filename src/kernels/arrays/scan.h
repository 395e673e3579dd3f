#pragma once

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

enum class ScanKind : uint8_t { Sum, Product, LogSumExp };

struct ScanSpec {
  ScanKind kind = ScanKind::Sum;
  bool exclusive = false;  ///< Each result leaves out its own element.
  bool reverse = false;
  bool operator==(const ScanSpec&) const = default;
};

/// Running totals along the middle axis of `x`, which has rank 3 and the type of `out`: uint64, a
/// complex dtype, float32 or float64. LogSumExp takes only the last two.
void scan(const Tensor& x, const Tensor& out, ScanSpec spec, Workers& workers);

}  // namespace headrace::kernels
