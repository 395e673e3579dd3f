/* The functions of ctstring.h, for languages that cannot compile C's inline functions. */

#ifndef TENSORFLOW_C_TF_TSTRING_H_
#define TENSORFLOW_C_TF_TSTRING_H_

#include "tensorflow/c/tf_tensor.h"
#include "tensorflow/core/platform/ctstring.h"

#ifdef __cplusplus
extern "C" {
#endif

void TF_StringInit(TF_TString* text);
void TF_StringDealloc(TF_TString* text);
void TF_StringCopy(TF_TString* text, const char* bytes, size_t size);
void TF_StringAssignView(TF_TString* text, const char* bytes, size_t size);
const char* TF_StringGetDataPointer(const TF_TString* text);
size_t TF_StringGetSize(const TF_TString* text);
size_t TF_StringGetCapacity(const TF_TString* text);
TF_TString_Type TF_StringGetType(const TF_TString* text);

#ifdef __cplusplus
}
#endif

#endif
