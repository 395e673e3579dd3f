/* Runs a SavedModel on one row of numbers, through TensorFlow's C API:
 *
 *   score MODEL serving_default_x StatefulPartitionedCall 1 2 3
 *
 * `headrace show MODEL --json` gives the names of the input's and the output's nodes. */

#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api.h>

static void check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "score: %s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fprintf(stderr, "usage: score MODEL INPUT OUTPUT NUMBER...\n");
    return 2;
  }
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  const int64_t shape[] = {1, argc - 4};
  TF_Tensor* row = TF_AllocateTensor(TF_FLOAT, shape, 2, shape[1] * sizeof(float));
  float* numbers = TF_TensorData(row);
  for (int i = 4; i < argc; ++i) numbers[i - 4] = strtof(argv[i], NULL);

  const TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  const TF_Output output = {TF_GraphOperationByName(graph, argv[3]), 0};
  TF_Tensor* scores = NULL;
  TF_SessionRun(session, NULL, &input, &row, 1, &output, &scores, 1, NULL, 0, NULL, status);
  check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(scores); ++i) {
    printf("%g\n", ((const float*)TF_TensorData(scores))[i]);
  }

  TF_DeleteTensor(scores);
  TF_DeleteTensor(row);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
