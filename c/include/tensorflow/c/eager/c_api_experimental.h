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

#ifdef __cplusplus
}
#endif

#endif
