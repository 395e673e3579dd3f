/* Building a graph node by node, and looking at it. */

#include "transcript.h"

static void show_mistake(const char* label, TF_OperationDescription* node) {
  SHOW(TF_FinishOperation(node, status) == NULL);
  show_code(label);
}

static TF_OperationDescription* start(TF_Graph* graph, const char* op, const TF_Output* inputs,
                                      int count) {
  TF_OperationDescription* node = TF_NewOperation(graph, op, "new");
  for (int i = 0; i < count; ++i) TF_AddInput(node, inputs[i]);
  return node;
}

static void show_mistakes(TF_Graph* graph, TF_Output x, TF_Output axis) {
  show_mistake("an unknown op", start(graph, "NoSuchOp", NULL, 0));
  show_mistake("a name twice", TF_NewOperation(graph, "NoOp", "x"));
  show_mistake("no dtype", start(graph, "Placeholder", NULL, 0));
  show_mistake("too few inputs", start(graph, "AddV2", &x, 1));
  show_mistake("too many inputs", start(graph, "Neg", (TF_Output[]){x, x}, 2));
  show_mistake("two types", start(graph, "AddV2", (TF_Output[]){x, axis}, 2));
  show_mistake("a type that is not allowed", start(graph, "Sigmoid", &axis, 1));
  show_mistake("no list", start(graph, "AddN", &x, 1));
  show_mistake("no such output", start(graph, "Neg", &(TF_Output){x.oper, 1}, 1));
  show_mistake("no reference", start(graph, "Assign", (TF_Output[]){x, x}, 2));
  show_mistake("too few axes", start(graph, "MatMul", (TF_Output[]){axis, axis}, 2));
  TF_OperationDescription* node = start(graph, "Placeholder", NULL, 0);
  TF_SetAttrInt(node, "dtype", 1);
  show_mistake("an attribute of another kind", node);
  node = start(graph, "Placeholder", NULL, 0);
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_SetAttrType(node, "dtype", TF_INT32);
  show_mistake("an attribute twice", node);
  node = start(graph, "ConcatV2", NULL, 0);
  TF_AddInputList(node, &x, 1);
  TF_AddInput(node, axis);
  show_mistake("too short a list", node);
}

/* A node may have any attributes whose names start with an underscore. */
static TF_Operation* with_every_attr(TF_Graph* graph) {
  TF_Tensor* tensors[] = {
      tensor_of(TF_INT32, DIMS(2), (int32_t[]){4, 5}),
      tensor_of(TF_STRING, DIMS(1), (const char*[]){"a text that is too long to be small"})};
  const void* shapes[] = {"\x12\x02\x08\x07", "\x18\x01"};
  TF_OperationDescription* node = TF_NewOperation(graph, "NoOp", "attrs");
  TF_SetAttrBool(node, "_bool", 2);
  TF_SetAttrBoolList(node, "_bools", (unsigned char[]){1, 0, 1}, 3);
  TF_SetAttrInt(node, "_int", -5000000000);
  TF_SetAttrIntList(node, "_ints", DIMS(1, -2, 3));
  TF_SetAttrIntList(node, "_empty", NULL, 0);
  TF_SetAttrFloat(node, "_float", 0.25f);
  TF_SetAttrFloatList(node, "_floats", (float[]){1.5f, -2}, 2);
  TF_SetAttrString(node, "_string", "hello", 4);
  TF_SetAttrStringList(node, "_strings", (const void*[]){"ab", "", "cde"}, (size_t[]){2, 0, 3}, 3);
  TF_SetAttrType(node, "_type", TF_HALF);
  TF_SetAttrTypeList(node, "_types", (TF_DataType[]){TF_BOOL, TF_QINT8}, 2);
  TF_SetAttrShape(node, "_shape", DIMS(2, -1));
  TF_SetAttrShape(node, "_any_shape", NULL, -1);
  TF_SetAttrShapeList(node, "_shapes", (const int64_t*[]){(int64_t[]){1, 2}, NULL, (int64_t[]){3}},
                      (int[]){2, -1, 1}, 3);
  TRY(TF_SetAttrTensorShapeProto(node, "_shape_proto", shapes[0], 4, status));
  TRY(TF_SetAttrTensorShapeProto(node, "_bad_shape", shapes[0], 3, status));
  TRY(TF_SetAttrTensorShapeProtoList(node, "_shape_protos", shapes, (size_t[]){4, 2}, 2, status));
  TRY(TF_SetAttrTensor(node, "_tensor", tensors[0], status));
  TRY(TF_SetAttrTensorList(node, "_tensors", tensors, 2, status));
  TRY(TF_SetAttrValueProto(node, "_value", "\x18\x09", 2, status));
  TRY(TF_SetAttrValueProto(node, "_bad_value", "\x18", 1, status));
  TF_SetAttrFuncName(node, "_function", "fg", 1);
  TF_SetAttrPlaceholder(node, "_placeholder", "T");
  TF_DeleteTensor(tensors[0]);
  TF_DeleteTensor(tensors[1]);
  return finish(node).oper;
}

static void show_single_attr(TF_Operation* node, const char* name) {
  unsigned char flag = 9;
  int64_t numbers[4] = {9, 9, 9, 9};
  float real = 9;
  TF_DataType type = TF_BOOL;
  char text[8] = "";
  TF_Tensor* tensor = NULL;
  TF_Buffer* proto = TF_NewBuffer();
  TRY(TF_OperationGetAttrBool(node, name, &flag, status));
  TRY(TF_OperationGetAttrInt(node, name, numbers, status));
  TRY(TF_OperationGetAttrFloat(node, name, &real, status));
  TRY(TF_OperationGetAttrType(node, name, &type, status));
  TRY(TF_OperationGetAttrString(node, name, text, 3, status));
  TRY(TF_OperationGetAttrShape(node, name, numbers + 1, 3, status));
  TRY(TF_OperationGetAttrTensor(node, name, &tensor, status));
  TRY(TF_OperationGetAttrTensorShapeProto(node, name, proto, status));
  printf("%d %g %d %s ", flag, real, type, text);
  show_dims(numbers, 4);
  show_tensor("", tensor);
  show_message("TensorShapeProto", proto);
  TF_DeleteTensor(tensor);
}

static void show_list_attr(TF_Operation* node, const char* name) {
  unsigned char flags[2] = {9, 9};
  int64_t numbers[2] = {9, 9};
  float reals[2] = {9, 9};
  TF_DataType types[2] = {TF_UINT8, TF_UINT8};
  TRY(TF_OperationGetAttrBoolList(node, name, flags, 2, status));
  TRY(TF_OperationGetAttrIntList(node, name, numbers, 2, status));
  TRY(TF_OperationGetAttrFloatList(node, name, reals, 2, status));
  TRY(TF_OperationGetAttrTypeList(node, name, types, 2, status));
  for (int i = 0; i < 2; ++i)
    printf("%d %lld %g %d\n", flags[i], (long long)numbers[i], reals[i], types[i]);
}

static void show_nested_attrs(TF_Operation* node) {
  void* texts[3];
  size_t lengths[3];
  char letters[5];
  TRY(TF_OperationGetAttrStringList(node, "_strings", texts, lengths, 3, letters, 4, status));
  TRY(TF_OperationGetAttrStringList(node, "_strings", texts, lengths, 3, letters, 5, status));
  for (int i = 0; i < 3; ++i) printf("\"%.*s\"\n", (int)lengths[i], (char*)texts[i]);
  int64_t* dims[3];
  int ranks[3];
  int64_t extents[3];
  TRY(TF_OperationGetAttrShapeList(node, "_shapes", dims, ranks, 3, extents, 2, status));
  TRY(TF_OperationGetAttrShapeList(node, "_shapes", dims, ranks, 3, extents, 3, status));
  for (int i = 0; i < 3; ++i) show_dims(dims[i], ranks[i]);
  TF_Buffer* protos[2];
  TF_Tensor* tensors[2];
  TRY(TF_OperationGetAttrTensorShapeProtoList(node, "_shape_protos", protos, 2, status));
  TRY(TF_OperationGetAttrTensorList(node, "_tensors", tensors, 2, status));
  for (int i = 0; i < 2; ++i) {
    show_message("TensorShapeProto", protos[i]);
    show_tensor("in a list", tensors[i]);
    TF_DeleteTensor(tensors[i]);
  }
}

static int compare_names(const void* a, const void* b) { return strcmp(a, b); }

static void show_attrs(TF_Operation* node) {
  char names[32][32] = {"missing"};
  const int count = TF_OperationGetNumAttrs(node);
  for (int i = 0; i < count; ++i) {
    TF_OperationGetAttrName(node, i, names[i + 1], status);
    if (TF_OperationGetAttrNameLength(node, i) != (int)strlen(names[i + 1]))
      printf("a wrong length\n");
  }
  SHOW(TF_OperationGetAttrNameLength(node, count));
  TRY(TF_OperationGetAttrName(node, count, names[31], status));
  qsort(names, count + 1, sizeof *names, compare_names);
  for (int i = 0; i <= count; ++i) {
    const TF_AttrMetadata about = TF_OperationGetAttrMetadata(node, names[i], status);
    /* TensorFlow leaves the kind of an undeclared, empty list unset. */
    if (TF_GetCode(status) == TF_OK && about.list_size != 0)
      printf("%d %lld %d %lld ", about.is_list, (long long)about.list_size, about.type,
             (long long)about.total_size);
    show_code(names[i]);
    TF_Buffer* proto = TF_NewBuffer();
    TRY(TF_OperationGetAttrValueProto(node, names[i], proto, status));
    show_message("AttrValue", proto);
    show_single_attr(node, names[i]);
    show_list_attr(node, names[i]);
  }
}

static void show_edges(TF_Operation* node, TF_Output x) {
  TF_Output inputs[3];
  TF_Input consumers[8];
  TF_Operation* others[2] = {NULL, NULL};
  TF_OperationAllInputs(node, inputs, 3);
  for (int i = 0; i < 3; ++i) SHOW_TEXT(TF_OperationName(inputs[i].oper));
  for (int i = 0; i < TF_OperationOutputConsumers(x, consumers, 8); ++i)
    printf("input %d of %s\n", consumers[i].index, TF_OperationName(consumers[i].oper));
  SHOW(TF_OperationOutputConsumers(x, consumers, 1));
  SHOW(TF_OperationGetControlInputs(node, others, 1));
  SHOW(TF_OperationGetControlOutputs(others[0], others + 1, 1));
  printf("%s before %s\n", TF_OperationName(others[0]), TF_OperationName(others[1]));
  SHOW_CALL(TF_OperationInputListLength(node, "values", status));
  SHOW_CALL(TF_OperationInputListLength(node, "output", status));
  SHOW_CALL(TF_OperationOutputListLength(node, "output", status));
  SHOW_CALL(TF_OperationOutputListLength(node, "values", status));
  TF_Buffer* proto = TF_NewBuffer();
  TRY(TF_OperationToNodeDef(node, proto, status));
  TRY(TF_OperationToNodeDef(node, proto, status));
  show_message("NodeDef", proto);
}

static void show_refining(TF_Graph* graph) {
  const TF_Output open = placeholder(graph, "open", TF_FLOAT, NULL, -1);
  int64_t dims[3];
  SHOW_CALL(TF_GraphGetTensorNumDims(graph, open, status));
  TRY(TF_GraphSetTensorShape(graph, open, DIMS(-1, 4), status));
  TRY(TF_GraphSetTensorShape(graph, open, DIMS(3, -1), status));
  TRY(TF_GraphSetTensorShape(graph, open, DIMS(3, 5), status));
  TRY(TF_GraphSetTensorShape(graph, open, DIMS(3), status));
  TRY(TF_GraphGetTensorShape(graph, open, dims, 3, status));
  binary(graph, "Mul", "refined", open, open);
}

void show_building(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output x = placeholder(graph, "x", TF_FLOAT, DIMS(-1, 2));
  const TF_Output w =
      constant(graph, "w", tensor_of(TF_FLOAT, DIMS(2, 3), (float[]){1, 2, 3, 4, 5, 6}));
  const TF_Output axis = constant(graph, "axis", tensor_of(TF_INT32, NULL, 0, (int32_t[]){1}));
  const TF_Output product = binary(graph, "MatMul", "product", x, w);
  TF_Operation* attrs = with_every_attr(graph);
  TF_OperationDescription* node = TF_NewOperation(graph, "ConcatV2", "joined");
  TF_AddInputList(node, (TF_Output[]){x, product}, 2);
  TF_AddInput(node, axis);
  TF_AddControlInput(node, attrs);
  TF_ColocateWith(node, w.oper);
  TF_SetDevice(node, "/device:CPU:0");
  const TF_Output joined = finish(node);
  node = TF_NewOperation(graph, "Unpack", "columns");
  TF_AddInput(node, joined);
  TF_SetAttrInt(node, "num", 5);
  TF_SetAttrInt(node, "axis", 1);
  finish(node);

  show_mistakes(graph, x, axis);
  show_attrs(attrs);
  show_nested_attrs(attrs);
  show_edges(joined.oper, x);
  show_refining(graph);
  show_graph(graph);
  SHOW(TF_GraphOperationByName(graph, "new") == NULL);

  TF_Buffer* proto = TF_NewBuffer();
  TRY(TF_GraphToGraphDef(graph, proto, status));
  show_message("GraphDef", proto);
  TRY(TF_GraphVersions(graph, proto = TF_NewBuffer(), status));
  show_message("VersionDef", proto);
  TRY(TF_GraphGetOpDef(graph, "NoSuchOp", proto = TF_NewBuffer(), status));
  TRY(TF_GraphGetOpDef(graph, "Conv2D", proto, status));
  show_message("OpDef", proto);
  show_message("OpList", TF_GetAllOpList());
  TF_DeleteGraph(graph);
  TF_DeleteGraph(NULL);
}
