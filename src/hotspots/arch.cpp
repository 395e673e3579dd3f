#include "hotspots/arch.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <cstring>

namespace headrace::hotspots {
namespace {

/// Fails for a 32-bit thread too, whose registers are fewer.
bool read_user_registers(int tid, user_regs_struct& registers) {
  iovec buffer{&registers, sizeof registers};
  return ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &buffer) == 0 &&
         buffer.iov_len == sizeof registers;
}

}  // namespace

#if defined(__x86_64__)

// ax bx cx dx si di bp sp ip, then r8 to r15.
uint64_t perf_register_mask() { return 0xFF01FF; }

Registers registers_from_perf(std::span<const uint64_t> w) {
  return {w[8],
          {w[0], w[3], w[2], w[1], w[4], w[5], w[6], w[7], w[9], w[10], w[11], w[12], w[13], w[14],
           w[15], w[16], 0}};
}

bool read_registers(int tid, Registers& registers, bool& in_system_call) {
  user_regs_struct r{};
  if (!read_user_registers(tid, r)) return false;
  registers = {r.rip,
               {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
                r.r12, r.r13, r.r14, r.r15, 0}};
  in_system_call = static_cast<int64_t>(r.orig_rax) >= 0;
  return true;
}

uint64_t plain_address(uint64_t address) { return address; }

bool ends_with_direct_call(std::span<const uint8_t> code) {
  return code.size() >= 5 && code[code.size() - 5] == 0xE8;
}

bool ends_with_indirect_call(std::span<const uint8_t> code) {
  const size_t size = code.size();
  // It is FF /2, with up to five more bytes of operand.
  for (size_t length : {2, 3, 4, 6, 7}) {
    if (size >= length && code[size - length] == 0xFF && (code[size - length + 1] & 0x38) == 0x10) {
      return true;
    }
  }
  return false;
}

bool ends_with_pause(std::span<const uint8_t> code) {
  return code.size() >= 2 && code[code.size() - 2] == 0xF3 && code.back() == 0x90;
}

#else

namespace {

uint32_t last_instruction(std::span<const uint8_t> code) {
  uint32_t instruction = 0;
  if (code.size() >= 4) std::memcpy(&instruction, &code[code.size() - 4], 4);
  return instruction;
}

}  // namespace

// x0 to x30, sp, pc.
uint64_t perf_register_mask() { return (uint64_t{1} << 33) - 1; }

Registers registers_from_perf(std::span<const uint64_t> words) {
  Registers registers{words[32], {}};
  std::copy_n(words.begin(), kRegisterCount, registers.values.begin());
  return registers;
}

bool read_registers(int tid, Registers& registers, bool& in_system_call) {
  user_regs_struct r{};
  if (!read_user_registers(tid, r)) return false;
  std::copy_n(r.regs, kStackPointer, registers.values.begin());
  registers.values[kStackPointer] = r.sp;
  registers.pc = r.pc;
  in_system_call = false;  // The registers do not tell.
  return true;
}

uint64_t plain_address(uint64_t address) { return address & ((uint64_t{1} << 48) - 1); }

bool ends_with_direct_call(std::span<const uint8_t> code) {
  return (last_instruction(code) & 0xFC000000) == 0x94000000;
}

bool ends_with_indirect_call(std::span<const uint8_t> code) {
  return (last_instruction(code) & 0xFFFFFC1F) == 0xD63F0000;
}

bool ends_with_pause(std::span<const uint8_t> code) {
  constexpr uint32_t kYield = 0xD503203F, kWaitForEvent = 0xD503205F, kBarrier = 0xD5033FDF;
  const uint32_t instruction = last_instruction(code);
  return instruction == kYield || instruction == kWaitForEvent || instruction == kBarrier;
}

#endif

}  // namespace headrace::hotspots
