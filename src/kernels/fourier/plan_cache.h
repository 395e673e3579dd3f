#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace headrace::kernels {

/// A `Plan` made from `length`. Making one costs more than using it, so each thread keeps a few.
template <class Plan>
std::shared_ptr<const Plan> cached_plan(int64_t length, int64_t longest_kept) {
  constexpr size_t kMostKept = 12;
  thread_local std::map<int64_t, std::shared_ptr<const Plan>> kept;
  if (const auto found = kept.find(length); found != kept.end()) return found->second;
  std::shared_ptr<const Plan> plan = std::make_shared<Plan>(length);
  if (length > longest_kept) return plan;
  if (kept.size() == kMostKept) kept.clear();
  return kept[length] = plan;
}

}  // namespace headrace::kernels
