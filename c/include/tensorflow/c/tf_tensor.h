/* Dense arrays in row-major order. */

#ifndef TENSORFLOW_C_TF_TENSOR_H_
#define TENSORFLOW_C_TF_TENSOR_H_

#include <stdbool.h>
#include <stdint.h>

#include "tensorflow/c/c_api_macros.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_Tensor TF_Tensor;

/* A tensor with `length` bytes of its own. Gives null if they are too few for its shape. The
 * strings that you put in a tensor stay yours to free, with TF_StringDealloc. */
TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length);

/* A tensor on your memory. `deallocator` is called once, when the memory is no longer needed. That
 * is before this function returns if numbers are not aligned to TF_TensorDefaultAlignment, since
 * they are then copied, and also if `length` is too small, which gives null. */
TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data,
                        size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument),
                        void* argument);

/* Also frees the strings of a tensor that the library has filled. */
void TF_DeleteTensor(TF_Tensor* tensor);

TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
int64_t TF_Dim(const TF_Tensor* tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor* tensor);
size_t TF_TensorByteSize(const TF_Tensor* tensor);
void* TF_TensorData(const TF_Tensor* tensor);

size_t TF_TensorDefaultAlignment(void);
bool TF_TensorIsAligned(const TF_Tensor* tensor);

/* Gives `tensor` if the library allocated its memory and nothing else shares it, or else null. */
TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);
/* Leaves the bytes as they are. */
void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims);
/* Makes `to` share the bytes of `from`, under a type and a shape of the same size. */
void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to,
                          const int64_t* dims, int num_dims, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
