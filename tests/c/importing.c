/* Importing GraphDefs and functions. */

#include "transcript.h"

static void show_import(TF_Graph* graph, const char* path, const char* prefix) {
  TF_Buffer* proto = read_whole(path);
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, prefix);
  TF_GraphImportGraphDef(graph, proto, options, status);
  show_code(path);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(proto);
}

static void show_refusals(void) {
  const char* paths[] = {"truncated.pb",      "unknown_op.pb",   "unknown_input.pb",
                         "no_such_output.pb", "cycle.pb",        "two_names.pb",
                         "wrong_type.pb",     "missing_attr.pb", "too_few_inputs.pb",
                         "bad_name.pb",       "empty.pb"};
  for (int i = 0; i < COUNT(paths); ++i) {
    TF_Graph* graph = TF_NewGraph();
    show_import(graph, paths[i], "");
    show_graph(graph);
    TF_DeleteGraph(graph);
  }
}

static void show_results(TF_ImportGraphDefResults* results) {
  int count;
  TF_Output* outputs;
  TF_Operation** nodes;
  const char** names;
  int* indices;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  for (int i = 0; i < count; ++i)
    printf("output %s:%d\n", TF_OperationName(outputs[i].oper), outputs[i].index);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &nodes);
  for (int i = 0; i < count; ++i) printf("operation %s\n", TF_OperationName(nodes[i]));
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indices);
  for (int i = 0; i < count; ++i) printf("missing %s:%d\n", names[i], indices[i]);
  TF_DeleteImportGraphDefResults(results);
}

/* small.pb has "y" = "x" + "one", which waits for "first". */
static void show_options(void) {
  TF_Graph* graph = TF_NewGraph();
  show_import(graph, "small.pb", "");
  show_import(graph, "small.pb", "");
  show_import(graph, "small.pb", "a");
  show_import(graph, "small.pb", "not a name");

  TF_Buffer* proto = read_whole("small.pb");
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_Output outputs[2];
  TRY(TF_GraphImportGraphDefWithReturnOutputs(graph, proto, options, outputs, 2, status));
  TRY(TF_GraphImportGraphDefWithReturnOutputs(graph, proto, options, outputs, 1, status));
  SHOW_TEXT(TF_OperationName(outputs[0].oper));

  TF_ImportGraphDefOptionsSetPrefix(options, "a");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, outputs[0]);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 2, outputs[0]);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "first",
                                                 output_named(graph, "a/x", 0).oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, output_named(graph, "a/y", 0).oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "first");
  SHOW(TF_ImportGraphDefOptionsNumReturnOutputs(options));
  SHOW(TF_ImportGraphDefOptionsNumReturnOperations(options));
  show_results(TF_GraphImportGraphDefWithResults(graph, proto, options, status));
  TF_ImportGraphDefOptionsAddReturnOperation(options, "absent");
  SHOW_CALL(TF_GraphImportGraphDefWithResults(graph, proto, options, status) == NULL);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(proto);

  show_graph(graph);
  TF_GraphToGraphDef(graph, proto = TF_NewBuffer(), status);
  show_message("GraphDef", proto);
  TF_DeleteGraph(graph);
}

/* function.pb doubles a float. */
static void show_functions(void) {
  TF_Buffer* proto = read_whole("function.pb");
  SHOW_CALL(TF_FunctionImportFunctionDef(proto->data, proto->length - 1, status) == NULL);
  TF_Function* function = TF_FunctionImportFunctionDef(proto->data, proto->length, status);
  TF_DeleteBuffer(proto);
  TF_Graph* graph = TF_NewGraph();
  TRY(TF_GraphCopyFunction(graph, function, NULL, status));
  TRY(TF_GraphCopyFunction(graph, function, NULL, status));
  TRY(TF_GraphCopyFunction(graph, NULL, NULL, status));
  TF_DeleteFunction(function);
  SHOW(TF_GraphNumFunctions(graph));
  SHOW_CALL(TF_GraphGetFunctions(graph, &function, 1, status));
  TRY(TF_FunctionToFunctionDef(function, proto = TF_NewBuffer(), status));
  show_message("FunctionDef", proto);

  TF_OperationDescription* node = TF_NewOperation(graph, TF_FunctionName(function), "call");
  TF_AddInput(node, constant(graph, "three", tensor_of(TF_FLOAT, NULL, 0, (float[]){3})));
  const TF_Output call = finish(node);
  TF_DeleteFunction(function);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_Tensor* result;
  TRY(TF_SessionRun(session, NULL, NULL, NULL, 0, &call, &result, 1, NULL, 0, NULL, status));
  show_tensor("doubled", result);
  TF_DeleteTensor(result);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
}

void show_importing(void) {
  show_refusals();
  show_options();
  show_functions();
  TF_Graph* graph = TF_NewGraph();
  show_import(graph, "shapes.pb", "");
  show_graph(graph);
  TF_DeleteGraph(graph);
}
