/* The layout of start_x86.S's machine. run.py loads the program at the same address. */
SECTIONS {
  . = 0x800000;
  .program : { *(.text*) *(.rodata*) *(.data*) }
  .bss : { *(.bss*) }
  .rom 0xFFFF0000 : { *(.rom) }
  /DISCARD/ : { *(.eh_frame) }
}
