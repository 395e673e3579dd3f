// Where and when eager ops run. Each runs at once on the one device, so there is nothing to choose
// and nothing to wait for. Bindings call these functions all the same, some at every step.

#include "c/status.h"
#include "tensorflow/c/eager/c_api_experimental.h"

using headrace::c::set_status;

struct TFE_Executor {};

void TFE_ContextStartStep(TFE_Context* /*context*/) {}
void TFE_ContextEndStep(TFE_Context* /*context*/) {}

void TFE_ContextSetSoftDevicePlacement(TFE_Context* /*context*/, unsigned char /*yes*/,
                                       TF_Status* status) {
  set_status(status, TF_OK);
}

void TFE_ContextSetLogDevicePlacement(TFE_Context* /*context*/, unsigned char /*yes*/,
                                      TF_Status* status) {
  set_status(status, TF_OK);
}

TFE_Executor* TFE_NewExecutor(bool /*is_async*/, bool /*streams*/, int /*most_pending*/) {
  return new TFE_Executor;
}

TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* /*context*/) { return new TFE_Executor; }
void TFE_ContextSetExecutorForThread(TFE_Context* /*context*/, TFE_Executor* /*executor*/) {}
void TFE_DeleteExecutor(TFE_Executor* executor) { delete executor; }
bool TFE_ExecutorIsAsync(TFE_Executor* /*executor*/) { return false; }
void TFE_ExecutorClearError(TFE_Executor* /*executor*/) {}

void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* /*executor*/, TF_Status* status) {
  set_status(status, TF_OK);
}

void TFE_ContextAsyncWait(TFE_Context* /*context*/, TF_Status* status) {
  set_status(status, TF_OK);
}
