/* Bytes that pass in and out of the library, usually a serialised protocol buffer. */

#ifndef TENSORFLOW_C_TF_BUFFER_H_
#define TENSORFLOW_C_TF_BUFFER_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A function that fills a buffer needs an empty one, as TF_NewBuffer gives. */
typedef struct TF_Buffer {
  const void* data;
  size_t length;
  /* TF_DeleteBuffer calls it, unless it is null. */
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

TF_Buffer* TF_NewBuffer(void);
/* Copies the bytes. */
TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length);
TF_Buffer TF_GetBuffer(TF_Buffer* buffer);
void TF_DeleteBuffer(TF_Buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif
