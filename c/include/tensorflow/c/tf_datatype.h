/* The types of a tensor's elements. */

#ifndef TENSORFLOW_C_TF_DATATYPE_H_
#define TENSORFLOW_C_TF_DATATYPE_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A graph's reference variables have these numbers plus 100. */
typedef enum TF_DataType {
  TF_BOOL = 10,

  TF_INT4 = 29,
  TF_INT8 = 6,
  TF_INT16 = 5,
  TF_INT32 = 3,
  TF_INT64 = 9,
  TF_UINT4 = 30,
  TF_UINT8 = 4,
  TF_UINT16 = 17,
  TF_UINT32 = 22,
  TF_UINT64 = 23,

  TF_QINT8 = 11,
  TF_QINT16 = 15,
  TF_QINT32 = 13,
  TF_QUINT8 = 12,
  TF_QUINT16 = 16,

  TF_FLOAT8_E4M3B11FNUZ = 27,
  TF_FLOAT8_E4M3FN = 25,
  TF_FLOAT8_E4M3FNUZ = 26,
  TF_FLOAT8_E5M2 = 24,
  TF_FLOAT8_E5M2FNUZ = 28,
  TF_BFLOAT16 = 14,
  TF_HALF = 19,
  TF_FLOAT = 1,
  TF_DOUBLE = 2,
  TF_COMPLEX = 8,
  TF_COMPLEX64 = 8,
  TF_COMPLEX128 = 18,

  TF_STRING = 7, /* Each element is a TF_TString. */
  TF_RESOURCE = 20,
  TF_VARIANT = 21
} TF_DataType;

/* The bytes in one element, or 0 for strings, resources and variants. */
size_t TF_DataTypeSize(TF_DataType type);

#ifdef __cplusplus
}
#endif

#endif
