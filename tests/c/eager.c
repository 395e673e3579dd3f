/* Eager contexts, handles and ops. */

#include "tensorflow/c/eager/c_api.h"
#include "transcript.h"

/* TensorFlow's header for these two is not C. */
void TFE_OpReset(TFE_Op*, const char*, const char*, TF_Status*);
void TFE_OpSetAttrValueProto(const TFE_Op*, const char*, const void*, size_t, TF_Status*);

static TFE_Context* context;
/* Every handle is deleted at the end. */
static TFE_TensorHandle* handles[128];
static int num_handles;

static TFE_TensorHandle* kept(TFE_TensorHandle* handle) { return handles[num_handles++] = handle; }

static TFE_TensorHandle* handle_of(TF_Tensor* consumed) {
  TFE_TensorHandle* handle = kept(TFE_NewTensorHandle(consumed, status));
  TF_DeleteTensor(consumed);
  return handle;
}

static TFE_TensorHandle* integer(int32_t value) {
  return handle_of(tensor_of(TF_INT32, NULL, 0, &value));
}

static void show_handle(const char* label, TFE_TensorHandle* handle) {
  TF_Tensor* tensor = TFE_TensorHandleResolve(handle, status);
  show_tensor(label, tensor);
  TF_DeleteTensor(tensor);
}

/* Either operand may be null. */
static TFE_Op* op_on(const char* type, TFE_TensorHandle* a, TFE_TensorHandle* b) {
  TFE_Op* op = TFE_NewOp(context, type, status);
  need_ok(type);
  if (a != NULL) TFE_OpAddInput(op, a, status);
  if (b != NULL) TFE_OpAddInput(op, b, status);
  return op;
}

/* Deletes the op, and gives its first result. */
static TFE_TensorHandle* show_op(TFE_Op* op) {
  char name[64];
  snprintf(name, sizeof name, "%s", TFE_OpGetName(op, status));
  TFE_TensorHandle* results[3] = {NULL};
  int count = COUNT(results);
  TFE_Execute(op, results, &count, status);
  if (TF_GetCode(status) != TF_OK) count = 0;
  show_code(name);
  for (int k = 0; k < count; ++k) {
    if (TFE_TensorHandleDataType(kept(results[k])) != TF_RESOURCE)
      show_handle("  result", results[k]);
  }
  TFE_DeleteOp(op);
  return results[0];
}

static void show_handles(TFE_TensorHandle* x) {
  SHOW(TFE_TensorHandleDataType(x));
  SHOW_CALL(TFE_TensorHandleNumDims(x, status));
  SHOW_CALL(TFE_TensorHandleDim(x, 1, status));
  SHOW_CALL(TFE_TensorHandleNumElements(x, status));
  SHOW_CALL(TFE_TensorHandleNumDims(NULL, status));
  SHOW_CALL(TFE_TensorHandleResolve(NULL, status) == NULL);
  SHOW_CALL(TFE_TensorHandleDeviceName(NULL, status) == NULL);
  TFE_TensorHandle* y = show_op(op_on("Neg", x, NULL));
  SHOW_TEXT(TFE_TensorHandleDeviceName(y, status));
  SHOW_TEXT(TFE_TensorHandleBackingDeviceName(y, status));
  show_handle("shared", kept(TFE_TensorHandleCopySharingTensor(y, status)));
  show_handle("copied", kept(TFE_TensorHandleCopyToDevice(y, context, "CPU:0", status)));
  SHOW_CALL(TFE_TensorHandleCopyToDevice(y, context, "GPU:0", status) == NULL);
  TF_Tensor* tensor = TFE_TensorHandleResolve(y, status);
  *(float*)TF_TensorData(tensor) = 100;
  TF_DeleteTensor(tensor);
  show_handle("written through a tensor", y);
  TFE_DeleteTensorHandle(NULL);
}

static void show_attributes(TFE_TensorHandle* x) {
  TFE_Op* op = op_on("MatMul", x, x);
  TFE_OpSetAttrBool(op, "transpose_b", 1);
  TFE_OpSetAttrBool(op, "transpose_b", 0);
  show_op(op);
  TFE_OpSetAttrType(op = op_on("Shape", x, NULL), "out_type", TF_INT64);
  show_op(op);
  TFE_OpSetAttrFloat(op = op_on("LeakyRelu", x, NULL), "alpha", 0.5f);
  show_op(op);
  TFE_OpSetAttrFloatList(op = op_on("Bucketize", x, NULL), "boundaries", (float[]){0, 3.5f}, 2);
  show_op(op);
  TFE_OpSetAttrIntList(op = op_on("Squeeze", x, NULL), "squeeze_dims", DIMS(0));
  show_op(op);
  TFE_OpSetAttrInt(op = op_on("Unpack", x, NULL), "num", 2);
  TFE_OpSetAttrBoolList(op, "_unused", (unsigned char[]){1}, 1);
  TFE_OpSetAttrStringList(op, "_texts", (const void*[]){"a"}, (size_t[]){1}, 1);
  TRY(TFE_OpSetAttrShapeList(op, "_shapes", (const int64_t*[]){(int64_t[]){3}}, (int[]){1}, 1,
                             status));
  SHOW_CALL(TFE_OpGetOutputLength(op, "output", status));
  show_op(op);
  TRY(TFE_OpSetAttrShape(op = op_on("EnsureShape", x, NULL), "shape", DIMS(-1, 4), status));
  show_op(op);
  TRY(TFE_OpSetAttrValueProto(op = op_on("Cast", x, NULL), "DstT", "\x30\x06", 2, status));
  show_op(op);
  TF_Tensor* value =
      tensor_of(TF_STRING, NULL, 0, (const char*[]){"a text that is too long to be small"});
  TFE_OpSetAttrType(op = op_on("Const", NULL, NULL), "dtype", TF_STRING);
  TRY(TFE_OpSetAttrTensor(op, "value", value, status));
  TF_DeleteTensor(value);
  show_op(op_on("StringUpper", show_op(op), NULL));

  TFE_OpAddInputList(op = op_on("StringFormat", NULL, NULL), (TFE_TensorHandle*[]){x, integer(7)},
                     2, status);
  TFE_OpSetAttrString(op, "template", "%s and %s", 9);
  show_op(op);
  TFE_OpAddInputList(op = op_on("ConcatV2", NULL, NULL), (TFE_TensorHandle*[]){x, x}, 2, status);
  TFE_OpAddInput(op, integer(1), status);
  unsigned char is_list = 9;
  SHOW_CALL(TFE_OpGetFlatInputCount(op, status));
  SHOW_CALL(TFE_OpGetInputLength(op, "values", status));
  SHOW_CALL(TFE_OpGetInputLength(op, "absent", status));
  SHOW_CALL(TFE_OpGetAttrType(op, "Tidx", &is_list, status));
  SHOW_CALL(TFE_OpGetAttrType(op, "absent", &is_list, status));
  SHOW_CALL(TFE_OpNameGetAttrType(context, "Conv2D", "strides", &is_list, status));
  SHOW(is_list);
  SHOW(TFE_OpGetContext(op, status) == context);
  SHOW_TEXT(TFE_OpGetDevice(op, status));
  TRY(TFE_OpSetDevice(op, "/job:localhost/replica:0/task:0/device:CPU:0", status));
  SHOW_TEXT(TFE_OpGetDevice(op, status));
  show_op(op);
}

static void show_mistakes(TFE_TensorHandle* x) {
  SHOW_CALL(TFE_NewOp(context, "NoSuchOp", status) == NULL);
  show_op(op_on("AddV2", x, NULL));
  show_op(op_on("AddV2", x, integer(1)));
  show_op(op_on("MatMul", x, x));
  show_op(op_on("Cast", x, NULL));
  show_op(op_on("Sigmoid", integer(1), NULL));
  show_op(op_on("FloorDiv", integer(1), integer(0)));
  TFE_Op* op = op_on("Neg", x, NULL);
  int no_room = 0;
  TRY(TFE_Execute(op, NULL, &no_room, status));
  TFE_DeleteOp(op);
  show_op(op_on("Abs", x, NULL));
  op = op_on("Neg", NULL, NULL);
  TRY(TFE_OpReset(op, "Square", NULL, status));
  TFE_OpAddInput(op, x, status);
  show_op(op);
}

static TFE_TensorHandle* new_variable(TFE_TensorHandle* value) {
  const char* anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  TFE_Op* op = op_on("VarHandleOp", NULL, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_INT32);
  TFE_OpSetAttrShape(op, "shape", NULL, 0, status);
  TFE_OpSetAttrString(op, "shared_name", anonymous, strlen(anonymous));
  TFE_TensorHandle* variable = show_op(op);
  show_op(op_on("AssignVariableOp", variable, value));
  return variable;
}

static void show_state(void) {
  TFE_TensorHandle* variables[] = {new_variable(integer(1)), new_variable(integer(10))};
  for (int i = 0; i < 3; ++i) {
    show_op(op_on("AssignAddVariableOp", variables[i % 2], integer(2)));
    TFE_Op* op = op_on("ReadVariableOp", variables[i % 2], NULL);
    TFE_OpSetAttrType(op, "dtype", TF_INT32);
    show_op(op);
  }
  for (int i = 0; i < 3; ++i) {
    if (i == 2) TFE_ContextClearCaches(context);
    TFE_Op* op =
        op_on("RandomUniform", handle_of(tensor_of(TF_INT32, DIMS(1), (int32_t[]){2})), NULL);
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
    TFE_OpSetAttrInt(op, "seed", 1);
    show_op(op);
  }
}

static TFE_Op* call_on(const char* type, TFE_TensorHandle* index, TFE_TensorHandle* x) {
  TFE_Op* op = op_on(type, index, NULL);
  TFE_OpAddInputList(op, &x, 1, status);
  TFE_OpSetAttrTypeList(op, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  return op;
}

static void show_functions(TFE_TensorHandle* x) {
  TF_Buffer* proto = read_whole("function.pb");
  TF_Function* function = TF_FunctionImportFunctionDef(proto->data, proto->length, status);
  const char* name = TF_FunctionName(function);
  SHOW(TFE_ContextHasFunction(context, name));
  TRY(TFE_ContextAddFunctionDef(context, proto->data, proto->length - 1, status));
  TRY(TFE_ContextAddFunction(context, function, status));
  TRY(TFE_ContextAddFunctionDef(context, proto->data, proto->length, status));
  SHOW(TFE_ContextHasFunction(context, name));
  show_op(op_on(name, x, NULL));
  TFE_Op* op = call_on("PartitionedCall", NULL, x);
  TFE_OpSetAttrFunctionName(op, "f", name, strlen(name));
  show_op(op);
  TFE_Op* callee = op_on(name, NULL, NULL);
  TFE_OpSetAttrFunction(op = call_on("PartitionedCall", NULL, x), "f", callee);
  show_op(op);
  TFE_OpSetAttrFunctionList(op = call_on("Case", integer(0), x), "branches",
                            (const TFE_Op*[]){callee}, 1);
  show_op(op);
  TFE_DeleteOp(callee);
  TF_DeleteFunction(function);
  TF_DeleteBuffer(proto);
}

void show_eager(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TRY(TFE_ContextOptionsSetConfig(options, "\x10", 1, status));
  TRY(TFE_ContextOptionsSetConfig(options, "\x10\x01", 2, status));
  TFE_ContextOptionsSetAsync(options, 0);
  TFE_ContextOptionsSetDevicePlacementPolicy(options, TFE_DEVICE_PLACEMENT_WARN);
  context = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  SHOW(TFE_ContextGetDevicePlacementPolicy(context));
  TF_DeviceList* devices = TFE_ContextListDevices(context, status);
  SHOW_TEXT(TF_DeviceListName(devices, 0, status));
  TF_DeleteDeviceList(devices);

  TFE_TensorHandle* x = handle_of(tensor_of(TF_FLOAT, DIMS(2, 3), (float[]){1, -2, 3, 4, 5, -6}));
  show_handles(x);
  show_attributes(x);
  show_mistakes(x);
  show_state();
  show_functions(x);
  while (num_handles > 0) TFE_DeleteTensorHandle(handles[--num_handles]);
}

void delete_at_exit(void) {
  TF_Status* own = TF_NewStatus();
  TFE_DeleteContext(context);
  TF_DeleteSession(last_session, own);
  SHOW(TF_GetCode(own));
  TF_DeleteStatus(own);
}
