// Runs check.c as a Linux program for AArch64.

  .text
  .globl _start, put_char, forbid

_start:
  mov x0, #1 << 24  // runtime::kComputeFloatMode.
  msr fpcr, x0
  bl check_cases
  mov x0, #0
exit:
  mov x8, #93
  svc #0

put_char:
  strb w0, [sp, #-16]!
  mov x0, #1  // Standard output.
  mov x1, sp
  mov x2, #1
  mov x8, #64  // write.
  svc #0
  add sp, sp, #16
  ret

forbid:
  mov x1, #1 << 16
  mov x2, #0  // PROT_NONE.
  mov x8, #226  // mprotect.
  svc #0
  cbnz x0, exit
  ret
