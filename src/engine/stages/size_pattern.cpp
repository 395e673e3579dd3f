#include "engine/stages/size_pattern.h"

#include <algorithm>
#include <tuple>

namespace headrace::engine {
namespace {

bool suits_symbol(int64_t size) { return size >= 1 && size <= kMaxElements; }

}  // namespace

void SizePattern::widen(std::span<const int64_t> sizes, std::span<const int> expected_to_vary) {
  if (entries_.empty()) {
    for (int64_t size : sizes) entries_.push_back({size, -1});
    for (int position : expected_to_vary) entries_.at(position).leader = 0;
  }
  // Two sizes go on sharing a symbol only if they have been equal every time.
  std::map<std::tuple<int, int64_t, int64_t>, int> leaders;
  for (int i = 0; i < std::ssize(entries_); ++i) {
    Entry& entry = entries_[i];
    if (entry.leader < 0 && entry.first_value == sizes[i]) continue;
    entry.leader =
        leaders.try_emplace({entry.leader, entry.first_value, sizes[i]}, i).first->second;
  }
}

Extents SizePattern::extents(std::span<const int64_t> sizes, Symbols& symbols) const {
  Extents extents;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const bool is_open = !entries_.empty() && entries_[i].leader >= 0 && suits_symbol(sizes[i]);
    extents.push_back(is_open ? symbols.symbol(entries_[i].leader, sizes[i]) : sizes[i]);
  }
  return extents;
}

SizeCondition::SizeCondition(const Extents& extents, const Symbols& symbols) {
  SizeProgramWriter writer;
  for (int i = 0; i < std::ssize(extents); ++i) {
    if (extents[i].is_fixed()) {
      fixed_.emplace_back(i, extents[i].fixed());
    } else {
      open_.emplace_back(i, writer.size_of(extents[i]));
    }
  }
  for (const SizeGuard& guard : symbols.guards())
    tests_.push_back({writer.size_of(guard.extent), guard.relation});
  program_ = writer.finish();
}

bool SizeCondition::admits(std::span<const int64_t> sizes) const {
  for (const auto& [position, value] : fixed_) {
    if (sizes[position] != value) return false;
  }
  if (open_.empty()) return true;
  for (const auto& [position, extent] : open_) {
    if (!suits_symbol(sizes[position])) return false;
  }
  SizeProgram::Registers registers;
  if (!program_.run(sizes, registers)) return false;
  for (const auto& [position, extent] : open_) {
    if (sizes[position] != extent.in(registers.data())) return false;
  }
  return std::ranges::all_of(tests_, [&](const Test& test) {
    const int64_t value = test.value.in(registers.data());
    return test.relation == SizeGuard::Relation::NotNegative
               ? value >= 0
               : (value == 0) == (test.relation == SizeGuard::Relation::Zero);
  });
}

}  // namespace headrace::engine
