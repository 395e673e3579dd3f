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

/* Reads the tensors of a checkpoint, such as "model/variables/variables". */
typedef struct TF_CheckpointReader TF_CheckpointReader;
TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix, TF_Status* status);
void TF_DeleteCheckpointReader(TF_CheckpointReader* reader);
int TF_CheckpointReaderSize(TF_CheckpointReader* reader);
/* The keys are sorted. Gives null past their end. */
const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader, int index);
int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader, const char* key);
/* For an unknown key, these two give 0 and -1. */
TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader* reader, const char* key);
int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader* reader, const char* key);
void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader* reader, const char* key,
                                         int64_t* dims, int num_dims, TF_Status* status);
TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader* reader, const char* key,
                                        TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
