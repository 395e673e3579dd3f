/* How a call went. A function that takes a status always sets it, to TF_OK if all is well. */

#ifndef TENSORFLOW_C_TF_STATUS_H_
#define TENSORFLOW_C_TF_STATUS_H_

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_Status TF_Status;

typedef enum TF_Code {
  TF_OK,
  TF_CANCELLED,
  TF_UNKNOWN,
  TF_INVALID_ARGUMENT,
  TF_DEADLINE_EXCEEDED,
  TF_NOT_FOUND,
  TF_ALREADY_EXISTS,
  TF_PERMISSION_DENIED,
  TF_RESOURCE_EXHAUSTED,
  TF_FAILED_PRECONDITION,
  TF_ABORTED,
  TF_OUT_OF_RANGE,
  TF_UNIMPLEMENTED,
  TF_INTERNAL,
  TF_UNAVAILABLE,
  TF_DATA_LOSS,
  TF_UNAUTHENTICATED
} TF_Code;

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);

TF_Code TF_GetCode(const TF_Status* status);
/* Empty for TF_OK. The text is valid until the status changes. */
const char* TF_Message(const TF_Status* status);

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
/* Chooses the code that suits a value of errno. */
void TF_SetStatusFromIOError(TF_Status* status, int error_number, const char* context);

/* An error may carry further texts, each under a key. TF_OK carries none. */
typedef void (*TF_PayloadVisitor)(const char* key, const char* value, void* argument);
void TF_SetPayload(TF_Status* status, const char* key, const char* value);
void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* argument);

#ifdef __cplusplus
}
#endif

#endif
