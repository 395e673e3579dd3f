/* The kinds of value that an attribute, or each element of a list attribute, can hold. */

#ifndef TENSORFLOW_C_TF_ATTRTYPE_H_
#define TENSORFLOW_C_TF_ATTRTYPE_H_

#ifdef __cplusplus
extern "C" {
#endif

typedef enum TF_AttrType {
  TF_ATTR_STRING,
  TF_ATTR_INT,
  TF_ATTR_FLOAT,
  TF_ATTR_BOOL,
  TF_ATTR_TYPE,
  TF_ATTR_SHAPE,
  TF_ATTR_TENSOR,
  TF_ATTR_PLACEHOLDER,
  TF_ATTR_FUNC
} TF_AttrType;

#ifdef __cplusplus
}
#endif

#endif
