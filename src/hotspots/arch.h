#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace headrace::hotspots {

// Registers are known by their DWARF numbers.
#if defined(__x86_64__)
inline constexpr int kFramePointer = 6, kStackPointer = 7, kReturnAddress = 16, kRegisterCount = 17;
inline constexpr bool kHasLinkRegister = false;
#elif defined(__aarch64__)
inline constexpr int kFramePointer = 29, kStackPointer = 31, kReturnAddress = 30,
                     kRegisterCount = 32;
inline constexpr bool kHasLinkRegister = true;
#else
#error "headrace hotspots knows x86-64 and AArch64 only"
#endif

struct Registers {
  uint64_t pc = 0;
  std::array<uint64_t, kRegisterCount> values{};
};

/// The registers to ask perf_event_open for, and the same from a sample, lowest bit first.
uint64_t perf_register_mask();
Registers registers_from_perf(std::span<const uint64_t> words);

/// Reads the registers of a thread that is stopped under ptrace. False if it has gone.
bool read_registers(int tid, Registers& registers, bool& in_system_call);

/// A saved return address without its authentication bits.
uint64_t plain_address(uint64_t address);
/// Whether `code` ends with a call to a fixed address, or with one through a register or memory.
bool ends_with_direct_call(std::span<const uint8_t> code);
bool ends_with_indirect_call(std::span<const uint8_t> code);
/// Whether `code` ends with the hint that a processor is given in a spin loop.
bool ends_with_pause(std::span<const uint8_t> code);

}  // namespace headrace::hotspots
