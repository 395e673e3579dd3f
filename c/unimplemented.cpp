// The rest of TensorFlow's C API. These functions exist so that any client links and loads, and
// learns by name what is missing only if it calls it.
//
// All their arguments ahead of the status are integers or pointers, which every platform passes in
// the same registers and stack words whatever their types. So one signature serves nearly all, and
// this file does not include the headers that declare the real ones.

#include <cstdio>
#include <string>

extern "C" void TF_SetStatus(void* status, int code, const char* message);

namespace {

constexpr int kUnimplemented = 12;

using Word = void*;

// These stand for structs that are too large for registers, and so are passed in another way.
struct Buffer {
  Word words[3];
};
struct WhileParams {
  Word words[9];
};
using Methods = Buffer;

// A function that has no status can only say so on the standard error stream.
Word refuse(const char* name, Word status) {
  const std::string message = std::string(name) + " is not implemented in headrace's libtensorflow";
  if (status != nullptr) {
    TF_SetStatus(status, kUnimplemented, message.c_str());
  } else {
    std::fprintf(stderr, "%s\n", message.c_str());
  }
  return nullptr;
}

}  // namespace

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define HR_WITHOUT_STATUS(name) \
  Word name() { return refuse(#name, nullptr); }
#define HR_WITH_STATUS(name, position)                                                       \
  Word name(Word w0, Word w1, Word w2, Word w3, Word w4, Word w5, Word w6, Word w7, Word w8, \
            Word w9, Word w10, Word w11, Word w12, Word w13, Word w14, Word w15) {           \
    return refuse(#name, w##position);                                                       \
  }

extern "C" {

#include "c/unimplemented.inc"

WhileParams TF_NewWhile(Word graph, Word inputs, int count, Word status) {
  refuse("TF_NewWhile", status);
  return {};
}

Buffer TF_GetOpList(Word library) {
  refuse("TF_GetOpList", nullptr);
  return {};
}

Word TFE_NewCustomDeviceTensorHandle(Word context, Word device, int type, Word data,
                                     Methods methods, Word status) {
  return refuse("TFE_NewCustomDeviceTensorHandle", status);
}

void TFE_RegisterCustomDevice(Word context, Methods methods, Word device, Word info, Word status) {
  refuse("TFE_RegisterCustomDevice", status);
}
}
