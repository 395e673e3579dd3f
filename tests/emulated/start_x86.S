// Runs check.c on a bare x86-64 machine in Bochs.
//
// The section .rom takes the place of the BIOS, and Bochs loads the rest into memory. There are no
// handlers, so a page fault or an unknown instruction ends the emulation.

#define PAGE_MAP 0x1000  /* Three levels of directories, a page for each. */
#define PAGE_TABLES 0x10000
#define TABLE_COUNT 32  /* Each one maps 2 MB to the same addresses. */
#define PRESENT_AND_WRITABLE 3
#define STACK_TOP 0x90000

  .intel_syntax noprefix

// The CPU starts in 16-bit mode at this section's last 16 bytes.
  .section .rom, "ax"
  .code16
rom:
  .org 0xFF00
in_real_mode:
  lgdt cs:[descriptor_table_offset]
  mov eax, 1  // Protected mode.
  mov cr0, eax
  .byte 0x66, 0xEA  // A far jump with a 32-bit address.
  .long _start
  .word 8
  .set descriptor_table_offset, . - rom
  .word 4 * 8 - 1
  .long descriptors
  .org 0xFFF0
  jmp in_real_mode
  .org 0x10000

// In 16-bit mode this table must lie in the first 16 MB, so it is not put among the data.
  .text
  .balign 8
descriptors:
  .quad 0
  .quad 0x00CF9B000000FFFF  // 8: 32-bit code.
  .quad 0x00CF93000000FFFF  // 16: data.
  .quad 0x00AF9B000000FFFF  // 24: 64-bit code.
shutdown:
  .ascii "Shutdown"

  .globl _start, put_char, forbid
  .code32
_start:
  mov ax, 16
  mov ds, ax
  mov es, ax
  mov ss, ax
  mov esp, STACK_TOP

  mov dword ptr [PAGE_MAP], PAGE_MAP + 0x1000 + PRESENT_AND_WRITABLE
  mov dword ptr [PAGE_MAP + 0x1000], PAGE_MAP + 0x2000 + PRESENT_AND_WRITABLE
  mov edi, PAGE_MAP + 0x2000
  mov eax, PAGE_TABLES + PRESENT_AND_WRITABLE
  mov ecx, TABLE_COUNT
  call map_pages
  mov edi, PAGE_TABLES
  mov eax, PRESENT_AND_WRITABLE
  mov ecx, TABLE_COUNT * 512
  call map_pages
  mov eax, PAGE_MAP
  mov cr3, eax

  mov eax, 1 << 5 | 1 << 9 | 1 << 10 | 1 << 18  // PAE, SSE, its exceptions, and XSAVE.
  mov cr4, eax
  mov ecx, 0xC0000080  // The register EFER.
  rdmsr
  or eax, 1 << 8  // Long mode.
  wrmsr
  mov eax, 1 << 31 | 1 << 1 | 1  // Paging, the floating-point unit, and protected mode.
  mov cr0, eax
  .byte 0xEA  // A far jump.
  .long in_long_mode
  .word 24

// Writes ecx entries at edi, for consecutive pages from eax.
map_pages:
  mov [edi], eax
  add edi, 8
  add eax, 0x1000
  loop map_pages
  ret

  .code64
in_long_mode:
  // Enables those of the x87, SSE, AVX and AVX-512 registers that the CPU has.
  mov eax, 0xD
  xor ecx, ecx
  cpuid
  and eax, 0xE7
  xor edx, edx
  xor ecx, ecx
  xsetbv
  mov dword ptr [rsp - 4], 0x9FC0  // runtime::kComputeFloatMode.
  ldmxcsr [rsp - 4]
  call check_cases

  // Bochs ends when this word is written to this port.
  lea rsi, [rip + shutdown]
  mov ecx, 8
  mov dx, 0x8900
  rep outsb
  ud2

put_char:
  mov eax, edi
  out 0xE9, al
  ret

forbid:
  shr rdi, 12
  lea rdi, [PAGE_TABLES + 8 * rdi]
  mov ecx, 16
  xor eax, eax
  rep stosq
  mov rax, cr3  // Writing this register makes the CPU forget what it has mapped.
  mov cr3, rax
  ret
