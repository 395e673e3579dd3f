#pragma once

#include <map>

#include "base/fork.h"
#include "base/sizes/size_program.h"
#include "runtime/observer.h"

namespace headrace::runtime {

/// Describes a step whose shapes are open, with the sizes of the call that is being observed.
class OpenStepInfo {
 public:
  /// `example` describes the step when its work is `example_units`.
  OpenStepInfo(StepInfoPtr example, std::vector<std::vector<Size>> shapes, Size units,
               int64_t example_units)
      : example_(std::move(example)),
        shapes_(std::move(shapes)),
        units_(units),
        example_units_(example_units) {}

  /// The same object for the same sizes, as long as there are not too many.
  StepInfoPtr at(const int64_t* registers) const;

 private:
  StepInfoPtr example_;
  std::vector<std::vector<Size>> shapes_;
  Size units_;
  int64_t example_units_;
  mutable ForkSafe<> mutex_;
  mutable std::map<std::pair<std::vector<Shape>, int64_t>, StepInfoPtr> known_;
};

}  // namespace headrace::runtime
