// TensorFlow's C library gives its symbols the version VERS_1.0, and so does exports.map. The
// library in its Python wheel gives them the version "tensorflow". A program that was linked
// against either must load, so each function has a second symbol, which jumps to the first.

#if defined(__x86_64__)
#define HR_JUMP "jmp "
#else
#define HR_JUMP "b "
#endif

#define HR_FUNCTION(name)                \
  asm(".pushsection .text\n"             \
      ".p2align 2\n"                     \
      ".globl second_" #name             \
      "\n"                               \
      ".type second_" #name              \
      ", %function\n"                    \
      "second_" #name ": " HR_JUMP #name \
      "\n"                               \
      ".symver second_" #name ", " #name \
      "@tensorflow\n"                    \
      ".popsection");

#include "c/functions.inc"
