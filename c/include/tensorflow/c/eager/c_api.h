/* TensorFlow's C API for running one op at a time, as headrace offers it.
 *
 * The rules of ownership are those of tensorflow/c/c_api.h. An op is compiled when it first runs
 * with given attributes and types, and has finished when TFE_Execute returns. */

#ifndef TENSORFLOW_C_EAGER_C_API_H_
#define TENSORFLOW_C_EAGER_C_API_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Holds variables, tables, functions and compiled ops. It must outlive its TFE_Ops. */
typedef struct TFE_Context TFE_Context;
typedef struct TFE_ContextOptions TFE_ContextOptions;
typedef struct TFE_Op TFE_Op;
typedef struct TFE_TensorHandle TFE_TensorHandle;

/* With one device, these differ in nothing. */
typedef enum TFE_ContextDevicePlacementPolicy {
  TFE_DEVICE_PLACEMENT_EXPLICIT,
  TFE_DEVICE_PLACEMENT_WARN,
  TFE_DEVICE_PLACEMENT_SILENT,
  TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32
} TFE_ContextDevicePlacementPolicy;

/* ---- Contexts ---- */

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions* options);
/* As TF_SetConfig. */
void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* proto, size_t length,
                                 TF_Status* status);
/* Has no effect. */
void TFE_ContextOptionsSetAsync(TFE_ContextOptions* options, unsigned char yes);
void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions* options,
                                                TFE_ContextDevicePlacementPolicy policy);

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status);
void TFE_DeleteContext(TFE_Context* context);
TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status);
TFE_ContextDevicePlacementPolicy TFE_ContextGetDevicePlacementPolicy(TFE_Context* context);
/* Rewinds the stateful random ops to their seeds. */
void TFE_ContextClearCaches(TFE_Context* context);

/* Afterwards TFE_NewOp takes the function's name. */
void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function, TF_Status* status);
void TFE_ContextAddFunctionDef(TFE_Context* context, const char* proto, size_t length,
                               TF_Status* status);
unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name);

/* ---- Handles ---- */

/* A handle and a tensor that are made from one another share their elements. Each is deleted on its
 * own, in either order. */
TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* context,
                                               const char* device, TF_Status* status);
void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);

TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle);
int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status);
int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status);
int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status);

/* ---- Ops ---- */

TFE_Op* TFE_NewOp(TFE_Context* context, const char* op_type, TF_Status* status);
void TFE_DeleteOp(TFE_Op* op);
/* `count` is the room in `results`, and then the number of new handles there, which are yours. */
void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status);

/* The handles stay yours. Attributes that follow from the operands need not be set. */
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status);
void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status);
void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status);

void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value);
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count);
void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value);
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count);
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value);
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count);
void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length);
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values,
                             const size_t* lengths, int count);
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value);
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count);
void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int num_dims,
                        TF_Status* status);
void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* num_dims,
                            int count, TF_Status* status);
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status);
void TFE_OpSetAttrFunction(TFE_Op* op, const char* name, const TFE_Op* value);
void TFE_OpSetAttrFunctionList(TFE_Op* op, const char* name, const TFE_Op** values, int count);
void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name, const char* function, size_t length);

const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status);
const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status);
TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status);
int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status);
/* The number of tensors in the operand or the result of that name. */
int TFE_OpGetInputLength(TFE_Op* op, const char* name, TF_Status* status);
int TFE_OpGetOutputLength(TFE_Op* op, const char* name, TF_Status* status);
TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* is_list,
                              TF_Status* status);
TF_AttrType TFE_OpNameGetAttrType(TFE_Context* context, const char* op_type, const char* name,
                                  unsigned char* is_list, TF_Status* status);

/* ---- Not implemented ----
 *
 * These let a binding compile and link. Each sets TF_UNIMPLEMENTED, and gives zero. */

typedef struct TFE_TensorDebugInfo TFE_TensorDebugInfo;

TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op*, int, TF_Status*);
void TFE_ContextRemoveFunction(TFE_Context*, const char*, TF_Status*);
void TFE_ContextSetServerDef(TFE_Context*, int, const void*, size_t, TF_Status*);
void TFE_ContextSetThreadLocalDevicePlacementPolicy(TFE_Context*, TFE_ContextDevicePlacementPolicy);
void TFE_ContextStartStep(TFE_Context*);
void TFE_ContextEndStep(TFE_Context*);
void TFE_ContextEnableRunMetadata(TFE_Context*);
void TFE_ContextDisableRunMetadata(TFE_Context*);
void TFE_ContextExportRunMetadata(TFE_Context*, TF_Buffer*, TF_Status*);
TFE_TensorDebugInfo* TFE_TensorHandleTensorDebugInfo(TFE_TensorHandle*, TF_Status*);
int TFE_TensorDebugInfoOnDeviceNumDims(TFE_TensorDebugInfo*);
int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo*, int);
void TFE_DeleteTensorDebugInfo(TFE_TensorDebugInfo*);

#ifdef __cplusplus
}
#endif

#endif
