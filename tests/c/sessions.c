/* Sessions, on graphs and on SavedModels. */

#include <pthread.h>

#include "transcript.h"

static TF_Graph* graph;
static TF_Session* session;

/* Any of the three names may be null. The fed tensor is deleted. */
static void show_run(const char* feed, TF_Tensor* fed, const char* fetch, const char* target) {
  const TF_Output none = {NULL, 0};
  const TF_Output input = feed ? output_named(graph, feed, 0) : none;
  const TF_Output output = fetch ? output_named(graph, fetch, 0) : none;
  const TF_Operation* node = target ? output_named(graph, target, 0).oper : NULL;
  TF_Tensor* result = NULL;
  TF_SessionRun(session, NULL, &input, &fed, feed != NULL, &output, &result, fetch != NULL, &node,
                target != NULL, NULL, status);
  TF_DeleteTensor(fed);
  show_code(target ? target : "a run");
  if (fetch) show_tensor(fetch, result);
  TF_DeleteTensor(result);
}

static TF_Tensor* pair(float a, float b) {
  return tensor_of(TF_FLOAT, DIMS(1, 2), (float[]){a, b});
}
static TF_Tensor* text(const char* value) { return tensor_of(TF_STRING, NULL, 0, &value); }

static void show_devices(void) {
  TF_DeviceList* devices = TF_SessionListDevices(session, status);
  SHOW(TF_DeviceListCount(devices));
  SHOW_TEXT(TF_DeviceListName(devices, 0, status));
  SHOW_TEXT(TF_DeviceListType(devices, 0, status));
  SHOW_CALL(TF_DeviceListMemoryBytes(devices, 0, status));
  SHOW_CALL(TF_DeviceListIncarnation(devices, 0, status) != 0);
  SHOW_CALL(TF_DeviceListName(devices, 1, status) == NULL);
  SHOW_CALL(TF_DeviceListMemoryBytes(devices, -1, status));
  TF_DeleteDeviceList(devices);
}

static void show_wrong_runs(void) {
  const TF_Output x = output_named(graph, "x", 0);
  const TF_Output y = output_named(graph, "y", 0);
  show_run(NULL, NULL, NULL, NULL);
  show_run(NULL, NULL, "y", NULL);
  show_run("x", tensor_of(TF_INT32, DIMS(1, 2), (int32_t[]){1, 2}), "y", NULL);
  show_run("x", tensor_of(TF_FLOAT, DIMS(1, 3), (float[]){1, 2, 3}), "y", NULL);
  show_run("index", tensor_of(TF_INT32, NULL, 0, (int32_t[]){7}), "picked", NULL);
  show_run(NULL, NULL, "init", NULL);
  TF_Tensor* fed[] = {pair(1, 2), pair(3, 4)};
  TF_Tensor* result = fed[0];
  TRY(TF_SessionRun(session, NULL, (TF_Output[]){x, x}, fed, 2, &y, &result, 1, NULL, 0, NULL,
                    status));
  SHOW(result == NULL);
  TF_Buffer damaged = {"\x10", 1, NULL};
  TRY(TF_SessionRun(session, &damaged, &x, fed, 1, &y, &result, 1, NULL, 0, NULL, status));
  TRY(TF_SessionRun(session, NULL, &x, fed, 1, &y, &result, 1, NULL, 0, &damaged, status));
  /* This loop would take days, and has 100 ms. */
  const TF_Buffer timeout = {"\x10\x64", 2, NULL};
  const TF_Output endless = output_named(graph, "endless", 0);
  TRY(TF_SessionRun(session, &timeout, &x, fed, 1, &endless, &result, 1, NULL, 0, NULL, status));
  TF_DeleteTensor(fed[0]);
  TF_DeleteTensor(fed[1]);
}

static void* count_up(void* node) {
  TF_Status* own = TF_NewStatus();
  const TF_Operation* target = node;
  for (int i = 0; i < 50; ++i)
    TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &target, 1, NULL, own);
  TF_DeleteStatus(own);
  return NULL;
}

/* training.pb is a TensorFlow 1 graph: test_c_api.py names its nodes. */
static void show_training(void) {
  show_run("x", pair(1, 2), "y", NULL);
  show_run(NULL, NULL, NULL, "init");
  show_run(NULL, NULL, NULL, "init_all_tables");
  show_run("x", pair(1, 2), "y", NULL);
  show_run("x", tensor_of(TF_FLOAT, DIMS(0, 2), NULL), "y", NULL);
  show_run("x", pair(1, 2), "x", NULL);
  for (int step = 0; step < 3; ++step) show_run("x", pair(1, step), NULL, "train");
  show_run(NULL, NULL, "weights", NULL);
  show_run("save/Const", text("out/model"), "save/Identity", NULL);
  show_run(NULL, NULL, NULL, "init");
  show_run("x", pair(1, 2), "y", NULL);
  show_run("save/Const", text("out/absent"), NULL, "save/restore_all");
  show_run("save/Const", text("out/model"), NULL, "save/restore_all");
  show_run("x", pair(1, 2), "y", NULL);
  show_run("save/Const", text("pretrained"), NULL, "save/restore_all");
  show_run("x", pair(1, 2), "y", NULL);

  show_run(NULL, NULL, "noise", NULL);
  show_run(NULL, NULL, "twice_noise", NULL);
  show_run(NULL, NULL, "noise", NULL);
  const char* words[] = {"b", "a word that is too long for a small string", ""};
  show_run("words", tensor_of(TF_STRING, DIMS(3), words), "ids", NULL);
  show_run("words", tensor_of(TF_STRING, DIMS(3), words), "shouted", NULL);
  show_run("x", pair(1, 2), "cubed", NULL);
  show_run("flag", tensor_of(TF_BOOL, NULL, 0, "\1"), "chosen", NULL);
  show_run("flag", tensor_of(TF_BOOL, NULL, 0, "\0"), "chosen", NULL);
  show_run("x", pair(1, 2), "quantised", NULL);

  pthread_t other;
  pthread_create(&other, NULL, count_up, output_named(graph, "count", 0).oper);
  count_up(output_named(graph, "count", 0).oper);
  pthread_join(other, NULL);
  show_run(NULL, NULL, "counter", NULL);
}

static void show_graph_session(TF_SessionOptions* options) {
  graph = TF_NewGraph();
  session = TF_NewSession(graph, options, status);
  TF_Buffer* proto = read_whole("training.pb");
  TF_ImportGraphDefOptions* import = TF_NewImportGraphDefOptions();
  TRY(TF_GraphImportGraphDef(graph, proto, import, status));
  TF_DeleteImportGraphDefOptions(import);
  TF_DeleteBuffer(proto);

  show_devices();
  show_training();
  show_wrong_runs();

  const TF_Output y = output_named(graph, "y", 0);
  binary(graph, "Mul", "late", y, y);
  show_run("x", pair(1, 2), "late", NULL);
  TF_Session* first = session;
  session = TF_NewSession(graph, options, status);
  TRY(TF_ExtendSession(session, status));
  show_run("x", pair(1, 2), "late", NULL);
  TRY(TF_CloseSession(session, status));
  show_run("x", pair(1, 2), "late", NULL);
  TRY(TF_DeleteSession(session, status));

  /* A session keeps its graph alive. */
  const TF_Output weights = output_named(graph, "weights", 0);
  TF_Tensor* results[2];
  TF_DeleteGraph(graph);
  TRY(TF_SessionRun(first, NULL, NULL, NULL, 0, (TF_Output[]){weights, weights}, results, 2, NULL,
                    0, NULL, status));
  TRY(TF_DeleteSession(first, status));
  for (int i = 0; i < 2; ++i) {
    show_tensor("weights", results[i]);
    TF_DeleteTensor(results[i]);
  }
}

/* The model's signatures "add" and "read" share a variable. */
static void show_saved_model(TF_SessionOptions* options) {
  const char* tags[] = {"serve", "gpu"};
  graph = TF_NewGraph();
  SHOW_CALL(TF_LoadSessionFromSavedModel(options, NULL, "absent", tags, 1, graph, NULL, status) ==
            NULL);
  SHOW_CALL(TF_LoadSessionFromSavedModel(options, NULL, "model", tags, 2, graph, NULL, status) ==
            NULL);
  SHOW_CALL(TF_LoadSessionFromSavedModel(options, NULL, "damaged", tags, 1, graph, NULL, status) ==
            NULL);
  TF_Buffer* meta_graph = TF_NewBuffer();
  TF_Buffer* run_options = TF_NewBufferFromString("", 0);
  session = TF_LoadSessionFromSavedModel(options, run_options, "model", tags, 1, graph, meta_graph,
                                         status);
  need_ok("the SavedModel");
  TF_DeleteBuffer(run_options);
  show_message("MetaGraphDef", meta_graph);
  show_graph(graph);
  SHOW(TF_GraphNumFunctions(graph));
  show_run("read_x", pair(1, 2), "StatefulPartitionedCall_1", NULL);
  show_run("add_x", pair(10, 20), "StatefulPartitionedCall", NULL);
  show_run("read_x", pair(1, 2), "StatefulPartitionedCall_1", NULL);
  show_run("saver_filename", text("out/objects"), "StatefulPartitionedCall_2", NULL);
  show_run("add_x", pair(10, 20), "StatefulPartitionedCall", NULL);
  show_run("saver_filename", text("out/objects"), "StatefulPartitionedCall_3", NULL);
  const TF_Output read = output_named(graph, "StatefulPartitionedCall_1", 0);
  binary(graph, "AddV2", "late", read, read);
  show_run("read_x", pair(1, 2), "late", NULL);
  last_session = session;
  TF_DeleteGraph(graph);
}

void show_sessions(void) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TRY(TF_SetConfig(options, "\x10", 1, status));
  TRY(TF_SetConfig(options, "\x10\x01\x28\x02", 4, status));
  show_graph_session(options);
  show_saved_model(options);
  TF_SetTarget(options, "elsewhere");
  graph = TF_NewGraph();
  SHOW_CALL(TF_NewSession(graph, options, status) == NULL);
  TF_DeleteGraph(graph);
  TF_DeleteSessionOptions(options);
  TRY(TF_DeleteSession(NULL, status));
}
