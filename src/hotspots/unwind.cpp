#include "hotspots/unwind.h"

#include <cstring>
#include <optional>

namespace headrace::hotspots {
namespace {

constexpr size_t kMostFrames = 512;
constexpr uint64_t kWord = 8;

/// One frame's registers, and whether its pc is a return address.
struct Cursor {
  Registers registers;
  bool after_call = false;

  uint64_t sp() const { return registers.values[kStackPointer]; }
  /// A call may be the last instruction of its function, so the return address may lie outside.
  uint64_t instruction() const { return registers.pc - (after_call ? 1 : 0); }
};

enum class Step { Moved, Outermost, OutOfStack, Lost };

class Unwinder {
 public:
  Unwinder(const AddressSpace& space, uint64_t base, std::span<const uint8_t> stack)
      : space_(space), base_(base), stack_(stack) {}

  Step step(const Location& location, Cursor& cursor) const {
    const FrameRule* rule = rule_at(location);
    if (rule != nullptr) return follow(*rule, cursor);
    return is_entry_point(location) ? Step::Outermost : guess(location, cursor);
  }

 private:
  static const FrameRule* rule_at(const Location& location) {
    return location.binary != nullptr ? location.binary->rule_at(location.address) : nullptr;
  }

  /// Older C libraries give it no call frame information.
  static bool is_entry_point(const Location& location) {
    const auto symbol =
        location.binary != nullptr ? location.binary->function_at(location.address) : std::nullopt;
    return symbol && symbol->name != nullptr && std::strcmp(symbol->name, "_start") == 0;
  }

  std::optional<uint64_t> load(uint64_t address) const {
    const uint64_t offset = address - base_;
    if (stack_.size() < kWord || offset > stack_.size() - kWord) return std::nullopt;
    uint64_t value = 0;
    std::memcpy(&value, &stack_[offset], kWord);
    return value;
  }

  Step follow(const FrameRule& rule, Cursor& cursor) const {
    if (rule.outermost) return Step::Outermost;
    const auto value_of = [&](const FrameRule::Place& place, uint64_t frame) {
      const uint64_t base = place.base < 0 ? frame : cursor.registers.values[place.base];
      const uint64_t value = base + static_cast<uint64_t>(place.offset);
      return place.in_memory ? load(value) : value;
    };
    const std::optional<uint64_t> frame = value_of(rule.frame, 0);
    if (!frame || *frame < cursor.sp()) return Step::Lost;
    Registers caller = cursor.registers;
    for (const auto& [number, place] : rule.saved) {
      // In an epilogue, a register that has been popped still has its rule, and is already right.
      if (const auto value = value_of(place, *frame)) {
        caller.values[number] = *value;
      } else if (number == kReturnAddress) {
        return Step::OutOfStack;
      }
    }
    caller.values[kStackPointer] = *frame;
    caller.pc = plain_address(caller.values[kReturnAddress]);
    if (caller.pc == 0) return Step::Outermost;
    if (caller.pc == cursor.registers.pc && *frame == cursor.sp()) return Step::Lost;
    cursor = {caller, !rule.signal_frame};
    return Step::Moved;
  }

  bool is_return_address(uint64_t address) const {
    // Most words of a large frame are data, and far outside any process's addresses.
    if (address >> 56 != 0 || !space_.has(address)) return false;
    const Location location = space_.locate(address);
    if (location.binary == nullptr) return space_.perf_map().name_at(address) != nullptr;
    const auto code = location.binary->code_before(location.file_offset);
    return ends_with_direct_call(code) || ends_with_indirect_call(code);
  }

  /// A file can reach generated code only through a pointer.
  bool may_call_generated_code(uint64_t return_address) const {
    const Location location = space_.locate(return_address);
    return location.binary == nullptr ||
           ends_with_indirect_call(location.binary->code_before(location.file_offset));
  }

  /// The caller's frame, if `slot` holds a return address.
  std::optional<Cursor> returning_through(uint64_t slot, Cursor cursor, bool frame_record) const {
    const uint64_t address = plain_address(load(slot).value_or(0));
    if (!is_return_address(address)) return std::nullopt;
    if (frame_record) cursor.registers.values[kFramePointer] = load(slot - kWord).value_or(0);
    cursor.registers.values[kStackPointer] = slot + kWord;
    cursor.registers.pc = address;
    cursor.after_call = true;
    return cursor;
  }

  /// Whether the frames from `cursor` on make sense, as those of a stale address seldom do.
  bool leads_on(Cursor cursor) const {
    constexpr int kFramesToCheck = 8;
    for (int i = 0; i < kFramesToCheck; ++i) {
      const Location location = space_.locate(cursor.instruction());
      const FrameRule* rule = rule_at(location);
      if (rule == nullptr) return location.executable;
      const Step step = follow(*rule, cursor);
      if (step != Step::Moved)
        return step != Step::Lost && (step != Step::Outermost || rule->outermost);
      if (cursor.after_call && !is_return_address(cursor.registers.pc)) return false;
    }
    return true;
  }

  /// Steps out of code that has no call frame information: generated code, above all.
  Step guess(const Location& location, Cursor& cursor) const {
    if (!location.executable) return Step::Lost;
    const auto accept = [&](const std::optional<Cursor>& caller) {
      if (!caller || !leads_on(*caller)) return false;
      cursor = *caller;
      return true;
    };
    const uint64_t sp = cursor.sp();
    const uint64_t fp = cursor.registers.values[kFramePointer];

    // CPython's trampoline has a frame of two words, of which the first may be the frame pointer.
    const std::string* name =
        location.binary == nullptr ? space_.perf_map().name_at(location.address) : nullptr;
    if (name != nullptr && name->starts_with("py::") &&
        accept(returning_through(sp + kWord, cursor, fp == sp))) {
      return Step::Moved;
    }
    if (kHasLinkRegister && !cursor.after_call) {
      Cursor caller{cursor.registers, true};
      caller.registers.pc = plain_address(cursor.registers.values[kReturnAddress]);
      if (is_return_address(caller.registers.pc) && accept(caller)) return Step::Moved;
    }
    // Otherwise the nearest word that passes for a return address. The frame pointer alone could
    // be a caller's, left untouched, and would skip the frames between.
    constexpr int kMostCandidates = 256;
    int candidates = 0;
    for (uint64_t slot = sp; load(slot) && candidates < kMostCandidates; slot += kWord) {
      const auto caller = returning_through(slot, cursor, slot == fp + kWord);
      if (!caller) continue;
      const bool possible =
          location.binary != nullptr || may_call_generated_code(caller->registers.pc);
      if (possible && accept(caller)) return Step::Moved;
      ++candidates;
    }
    return Step::Lost;
  }

  const AddressSpace& space_;
  uint64_t base_;
  std::span<const uint8_t> stack_;
};

}  // namespace

bool unwind(const AddressSpace& space, const Registers& registers, std::span<const uint8_t> stack,
            std::vector<Location>& frames) {
  Cursor cursor{registers};
  const Unwinder unwinder(space, cursor.sp(), stack);
  frames.clear();
  while (frames.size() < kMostFrames) {
    const Location location = space.locate(cursor.instruction());
    if (!location.executable && !frames.empty()) return false;
    frames.push_back(location);
    const Step step = unwinder.step(location, cursor);
    if (step != Step::Moved) return step == Step::Outermost;
  }
  return false;
}

}  // namespace headrace::hotspots
