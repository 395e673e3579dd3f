/* The reader of checkpoints. */

#include "tensorflow/c/c_api_experimental.h"
#include "transcript.h"

void show_checkpoint(void) {
  SHOW_CALL(TF_NewCheckpointReader("out/absent", status) == NULL);
  TF_CheckpointReader* reader = TF_NewCheckpointReader("out/model", status);
  need_ok("TF_NewCheckpointReader");
  for (int i = 0; i < TF_CheckpointReaderSize(reader); ++i) {
    const char* key = TF_CheckpointReaderGetVariable(reader, i);
    const int rank = TF_CheckpointReaderGetVariableNumDims(reader, key);
    int64_t dims[8];
    SHOW(TF_CheckpointReaderHasTensor(reader, key));
    SHOW(TF_CheckpointReaderGetVariableDataType(reader, key));
    TRY(TF_CheckpointReaderGetVariableShape(reader, key, dims, rank + 1, status));
    TF_SetStatus(status, TF_OK, ""); /* TensorFlow leaves the status alone if all goes well. */
    TRY(TF_CheckpointReaderGetVariableShape(reader, key, dims, rank, status));
    show_dims(dims, rank);
    TF_Tensor* tensor = TF_CheckpointReaderGetTensor(reader, key, status);
    show_tensor(key, tensor);
    TF_DeleteTensor(tensor);
  }
  SHOW(TF_CheckpointReaderHasTensor(reader, "absent"));
  SHOW_CALL(TF_CheckpointReaderGetTensor(reader, "absent", status) == NULL);
  TF_DeleteCheckpointReader(reader);
}
