#include "engine/stages/size_pattern.h"

#include <algorithm>
#include <set>

namespace headrace::engine {
namespace {

// With fewer symbols, the choices of empty inputs are few enough to have a plan each.
constexpr int kFewestToAdmitZero = 3;
constexpr int kRestartsBeforeMerging = 8;
constexpr int kRestartsBeforePinning = 32;

bool suits_symbol(int64_t size, int64_t least) { return size >= least && size <= kMaxElements; }

}  // namespace

SizePattern::SizePattern(const lower::BlockProgress& progress, std::span<const Tensor> given,
                         const DeclaredShapes& declared) {
  for (int leader : progress.leaders) entries_.push_back({leader, -1});
  for (size_t i = progress.carried.size(); i < given.size(); ++i) {
    const std::optional<Shape> shape = i < declared.size() ? declared[i] : std::nullopt;
    const bool is_unused = !declared.empty() && progress.open_slots[i] == lower::kNoSlot;
    for (int axis = 0; axis < given[i].rank(); ++axis) {
      const bool is_declared = shape && axis < std::ssize(*shape) && (*shape)[axis] >= 0;
      entries_.push_back(
          {is_declared ? -1 : static_cast<int>(entries_.size()), is_unused ? -1 : axis});
    }
  }
  for (int i = 0; i < std::ssize(entries_); ++i) symbols_ += entries_[i].leader == i ? 1 : 0;
}

SizeClass SizePattern::class_of(std::span<const int64_t> sizes) const {
  if (symbols_ == 0) return SizeClass::General;
  bool has_one_row = false;
  bool has_more_rows = false;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].leader < 0) continue;
    if (sizes[i] == 0 && symbols_ >= kFewestToAdmitZero) return SizeClass::SomeEmpty;
    if (entries_[i].axis == 0) (sizes[i] == 1 ? has_one_row : has_more_rows) = true;
  }
  return has_one_row && !has_more_rows ? SizeClass::SingleRow : SizeClass::General;
}

Extents SizePattern::extents(std::span<const int64_t> sizes, Symbols& symbols) const {
  const SizeClass size_class = class_of(sizes);
  const int64_t least = size_class == SizeClass::SomeEmpty ? 0 : 1;
  Extents extents(sizes.begin(), sizes.end());
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto [leader, axis] = entries_[i];
    if (leader < 0 || !suits_symbol(sizes[i], least) ||
        (size_class == SizeClass::SingleRow && axis == 0))
      continue;
    extents[i] =
        symbols.symbol(sizes[leader] == sizes[i] ? leader : static_cast<int>(i), sizes[i], least);
  }
  return extents;
}

void SizePattern::hasten(Narrowing& narrowing, int restarts, const Extents& extents) const {
  const bool pins_all = narrowing.pins && restarts >= kRestartsBeforePinning;
  if (!pins_all && restarts < kRestartsBeforeMerging) return;
  // Only sizes that look like the one in question follow it.
  std::set<std::pair<int, int64_t>> kinds;
  std::vector<std::pair<int, size_t>> untouched;
  for (size_t i = 0; i < extents.size(); ++i) {
    const Extent& extent = extents[i];
    if (extent.terms().size() != 1 || extent.constant_term() != 0) continue;
    const Extent::Term& term = extent.terms()[0];
    if (term.coefficient != 1 || term.atoms.size() != 1 ||
        !(*extent.symbols())[term.atoms[0]].is_symbol())
      continue;
    if (narrowing.replacements.contains(term.atoms[0])) {
      kinds.emplace(entries_[i].axis, extent.example());
    } else {
      untouched.emplace_back(term.atoms[0], i);
    }
  }
  const Extent value = narrowing.replacements.begin()->second;
  std::set<int> in_use;
  for (const auto& [atom, replacement] : narrowing.replacements) {
    if (!replacement.is_fixed()) replacement.symbols()->collect(replacement, in_use);
  }
  for (const auto& [atom, i] : untouched) {
    const int64_t size = extents[i].example();
    if (pins_all) {
      narrowing.replacements[atom] = size;
    } else if (!in_use.contains(atom) && kinds.contains({entries_[i].axis, size}) &&
               size == value.example()) {
      narrowing.replacements[atom] = value;
    }
  }
}

SizeCondition::SizeCondition(const Extents& extents, const Symbols& symbols) {
  SizeProgramWriter writer;
  for (int i = 0; i < std::ssize(extents); ++i) {
    if (extents[i].is_fixed()) {
      fixed_.emplace_back(i, extents[i].fixed());
    } else {
      open_.emplace_back(i, writer.size_of(extents[i]));
      if (extents[i].may_be_zero()) least_ = 0;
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
    if (!suits_symbol(sizes[position], least_)) return false;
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
