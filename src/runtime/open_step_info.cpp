#include "runtime/open_step_info.h"

#include <algorithm>

namespace headrace::runtime {

StepInfoPtr OpenStepInfo::at(const int64_t* registers) const {
  constexpr size_t kMostKnown = 256;
  std::vector<Shape> shapes;
  shapes.reserve(shapes_.size());
  for (const std::vector<Size>& shape : shapes_) shapes.push_back(shape_in(shape, registers));
  const int64_t units = units_.in(registers);
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMostKnown) known_.clear();
  StepInfoPtr& known = known_[{shapes, units}];
  if (known) return known;
  const auto info = std::make_shared<StepInfo>(*example_);
  const double scale =
      static_cast<double>(units) / static_cast<double>(std::max<int64_t>(example_units_, 1));
  info->shapes = std::move(shapes);
  info->flops *= scale;
  info->bytes *= scale;
  return known = info;
}

}  // namespace headrace::runtime
