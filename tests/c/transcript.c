#include "transcript.h"

TF_Status* status;
TF_Session* last_session;

void show_code(const char* label) {
  const TF_Code code = TF_GetCode(status);
  printf("%s: code %d%s\n", label, code,
         code != TF_OK && !*TF_Message(status) ? ", unexplained" : "");
  if (code != TF_OK && getenv("SHOW_MESSAGES")) printf("    %s\n", TF_Message(status));
  /* Some of TensorFlow's functions leave the status alone if all is well. */
  TF_SetStatus(status, TF_OK, "");
}

void need_ok(const char* label) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s: %s\n", label, TF_Message(status));
  exit(1);
}

void show_dims(const int64_t* dims, int num_dims) {
  printf(num_dims < 0 ? "[..." : "[");
  for (int i = 0; i < num_dims; ++i) printf("%s%lld", i > 0 ? "," : "", (long long)dims[i]);
  printf("]");
}

void show_tensor(const char* label, const TF_Tensor* tensor) {
  if (tensor == NULL) {
    printf("%s: null\n", label);
    return;
  }
  const TF_DataType type = TF_TensorType(tensor);
  const void* data = TF_TensorData(tensor);
  printf("%s: type %d, %zu bytes, shape", label, type, TF_TensorByteSize(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis)
    printf(" %lld", (long long)TF_Dim(tensor, axis));
  printf(":");
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); ++i) {
    if (type == TF_FLOAT) {
      printf(" %.5g", ((const float*)data)[i]);
    } else if (type == TF_STRING) {
      const TF_TString* text = (const TF_TString*)data + i;
      printf(" \"%.*s\"", (int)TF_StringGetSize(text), TF_StringGetDataPointer(text));
    } else {
      const size_t size = TF_DataTypeSize(type);
      printf(" ");
      for (size_t byte = size; byte-- > 0;)
        printf("%02x", ((const unsigned char*)data)[i * size + byte]);
    }
  }
  printf("\n");
}

void show_static_shape(TF_Graph* graph, TF_Output output) {
  int64_t dims[32];
  const int rank = TF_GraphGetTensorNumDims(graph, output, status);
  TF_GraphGetTensorShape(graph, output, dims, rank, status);
  need_ok("a static shape");
  show_dims(dims, rank);
}

void show_graph(TF_Graph* graph) {
  size_t position = 0;
  for (TF_Operation* node; (node = TF_GraphNextOperation(graph, &position)) != NULL;) {
    printf("node %s %s on \"%s\" from", TF_OperationName(node), TF_OperationOpType(node),
           TF_OperationDevice(node));
    for (int i = 0; i < TF_OperationNumInputs(node); ++i) {
      const TF_Output source = TF_OperationInput((TF_Input){node, i});
      printf(" %s:%d(%d)", TF_OperationName(source.oper), source.index,
             TF_OperationInputType((TF_Input){node, i}));
    }
    printf(" after %d before %d gives", TF_OperationNumControlInputs(node),
           TF_OperationNumControlOutputs(node));
    for (int k = 0; k < TF_OperationNumOutputs(node); ++k) {
      const TF_Output output = {node, k};
      printf(" %dx%d", TF_OperationOutputNumConsumers(output), TF_OperationOutputType(output));
      show_static_shape(graph, output);
    }
    printf("\n");
  }
}

void show_message(const char* type, TF_Buffer* buffer) {
  printf("message %s ", type);
  for (size_t i = 0; i < buffer->length; ++i)
    printf("%02x", ((const unsigned char*)buffer->data)[i]);
  printf("\n");
  TF_DeleteBuffer(buffer);
}

static void free_bytes(void* data, size_t length) {
  (void)length;
  free(data);
}

TF_Buffer* read_whole(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) perror(path), exit(1);
  fseek(file, 0, SEEK_END);
  const size_t size = ftell(file);
  void* data = malloc(size + 1);
  rewind(file);
  TF_Buffer* buffer = TF_NewBuffer();
  *buffer = (TF_Buffer){data, fread(data, 1, size, file), free_bytes};
  fclose(file);
  return buffer;
}

TF_Tensor* tensor_of(TF_DataType type, const int64_t* dims, int num_dims, const void* elements) {
  size_t count = 1;
  for (int axis = 0; axis < num_dims; ++axis) count *= dims[axis];
  const size_t bytes = count * (type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type));
  TF_Tensor* tensor = TF_AllocateTensor(type, dims, num_dims, bytes);
  if (type != TF_STRING && bytes > 0) memcpy(TF_TensorData(tensor), elements, bytes);
  for (size_t i = 0; type == TF_STRING && i < count; ++i) {
    const char* text = ((const char* const*)elements)[i];
    TF_TString* element = (TF_TString*)TF_TensorData(tensor) + i;
    TF_StringInit(element);
    TF_StringAssignView(element, text, strlen(text));
  }
  return tensor;
}

TF_Output output_named(TF_Graph* graph, const char* name, int index) {
  const TF_Output output = {TF_GraphOperationByName(graph, name), index};
  if (output.oper == NULL) fprintf(stderr, "there is no node %s\n", name), exit(1);
  return output;
}

TF_Output finish(TF_OperationDescription* node) {
  const TF_Output output = {TF_FinishOperation(node, status), 0};
  need_ok("a node");
  return output;
}

TF_Output placeholder(TF_Graph* graph, const char* name, TF_DataType type, const int64_t* dims,
                      int num_dims) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(node, "dtype", type);
  TF_SetAttrShape(node, "shape", dims, num_dims);
  return finish(node);
}

TF_Output constant(TF_Graph* graph, const char* name, TF_Tensor* consumed) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(node, "dtype", TF_TensorType(consumed));
  TF_SetAttrTensor(node, "value", consumed, status);
  TF_DeleteTensor(consumed);
  return finish(node);
}

TF_Output binary(TF_Graph* graph, const char* op, const char* name, TF_Output a, TF_Output b) {
  TF_OperationDescription* node = TF_NewOperation(graph, op, name);
  TF_AddInput(node, a);
  TF_AddInput(node, b);
  return finish(node);
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  status = TF_NewStatus();
  if (argc > 1) {
    show_models(argv[1]);
  } else {
    /* It comes first, so it runs after the destructors of all that the library makes. */
    atexit(delete_at_exit);
    show_values();
    show_building();
    show_importing();
    show_sessions();
    show_eager();
  }
  TF_DeleteStatus(status);
  return 0;
}
