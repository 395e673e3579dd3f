/* The few of TensorFlow's experimental eager functions that headrace offers. */

#ifndef TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_

#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes `op` as a new one for that type, so that it can be used again. `device` may be null. */
void TFE_OpReset(TFE_Op* op, const char* op_type, const char* device, TF_Status* status);
/* Takes an AttrValue. */
void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name, const void* proto, size_t length,
                             TF_Status* status);

/* These give "CPU", 0 and TF_OK. */
const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* handle, TF_Status* status);
int TFE_TensorHandleDeviceID(TFE_TensorHandle* handle, TF_Status* status);
void TFE_TensorHandleGetStatus(TFE_TensorHandle* handle, TF_Status* status);

/* With one device, these have no effect. */
void TFE_ContextSetSoftDevicePlacement(TFE_Context* context, unsigned char yes, TF_Status* status);
void TFE_ContextSetLogDevicePlacement(TFE_Context* context, unsigned char yes, TF_Status* status);

/* Every op has finished when TFE_Execute returns. So no executor is asynchronous, whatever it was
 * asked to be, and none has anything to wait for. */
typedef struct TFE_Executor TFE_Executor;
TFE_Executor* TFE_NewExecutor(bool is_async, bool streams, int most_pending);
/* The result is yours to delete. */
TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* context);
void TFE_ContextSetExecutorForThread(TFE_Context* context, TFE_Executor* executor);
void TFE_DeleteExecutor(TFE_Executor* executor);
bool TFE_ExecutorIsAsync(TFE_Executor* executor);
void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* executor, TF_Status* status);
void TFE_ExecutorClearError(TFE_Executor* executor);
void TFE_ContextAsyncWait(TFE_Context* context, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
