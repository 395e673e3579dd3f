/* The few of TensorFlow's experimental functions that headrace offers. */

#ifndef TENSORFLOW_C_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_C_API_EXPERIMENTAL_H_

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A new buffer with a ConfigProto, for TF_SetConfig. None of the three settings has an effect. */
TF_Buffer* TF_CreateConfig(unsigned char uses_xla, unsigned char gpu_memory_grows,
                           unsigned int num_cpu_devices);
/* A new buffer with a RunOptions, for TF_SessionRun. No trace is made. */
TF_Buffer* TF_CreateRunOptions(unsigned char traces);

#ifdef __cplusplus
}
#endif

#endif
