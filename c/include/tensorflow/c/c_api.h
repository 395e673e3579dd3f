/* TensorFlow's C API for graphs and sessions, as headrace offers it.
 *
 * What a TF_New function gives is yours, until you pass it to the matching TF_Delete function,
 * which also takes null. Texts and arrays that you pass in are copied. A name that a function gives
 * lives as long as the object that it came from. */

#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/c_api_macros.h"
#include "tensorflow/c/tf_attrtype.h"
#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_status.h"
#include "tensorflow/c/tf_tensor.h"
#include "tensorflow/c/tf_tstring.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_DeviceList TF_DeviceList;
typedef struct TF_Function TF_Function;
typedef struct TF_Graph TF_Graph;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;
/* A node. It belongs to its graph. */
typedef struct TF_Operation TF_Operation;
typedef struct TF_OperationDescription TF_OperationDescription;
typedef struct TF_Session TF_Session;
typedef struct TF_SessionOptions TF_SessionOptions;

/* One result of a node: "dense:1" is the node "dense" and the index 1. */
typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

/* One operand of a node. */
typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;

typedef struct TF_StringView {
  const char* data;
  size_t len;
} TF_StringView;

/* The version of TensorFlow whose interface this is. */
const char* TF_Version(void);

/* Replaces the contents of `tensor` by those of a TensorProto. */
void TF_TensorFromProto(const TF_Buffer* proto, TF_Tensor* tensor, TF_Status* status);

/* ---- Sessions ---- */

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* Takes a ConfigProto, of which the thread counts and the timeout have an effect. */
void TF_SetConfig(TF_SessionOptions* options, const void* proto, size_t length, TF_Status* status);
/* A session can start only with the empty target, which means this process. */
void TF_SetTarget(TF_SessionOptions* options, const char* target);

/* The session keeps the graph alive, and sees the nodes that are added to it later. */
TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status);

/* Puts the model's nodes in `graph`, restores its variables and fills its tables. If `meta_graph`
 * is not null it gets the MetaGraphDef, which holds the signatures. */
TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options,
                                         const TF_Buffer* run_options, const char* folder,
                                         const char* const* tags, int num_tags, TF_Graph* graph,
                                         TF_Buffer* meta_graph, TF_Status* status);

/* Any number of threads may run a session at once. The values that are fed stay yours, and so are
 * the new tensors in `fetched`, which are all null after an error. `run_options` is null or holds a
 * RunOptions, of which the timeout has an effect. `run_metadata` is null, or is left empty. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* feeds,
                   TF_Tensor* const* fed, int num_feeds, const TF_Output* fetches,
                   TF_Tensor** fetched, int num_fetches, const TF_Operation* const* targets,
                   int num_targets, TF_Buffer* run_metadata, TF_Status* status);

/* Shows the session the graph's new nodes, which TF_SessionRun does by itself. */
void TF_ExtendSession(TF_Session* session, TF_Status* status);
/* Cancels the runs that are under way, and refuses later ones. */
void TF_CloseSession(TF_Session* session, TF_Status* status);
void TF_DeleteSession(TF_Session* session, TF_Status* status);

/* There is one device, the CPU. */
TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status);
void TF_DeleteDeviceList(TF_DeviceList* devices);
int TF_DeviceListCount(const TF_DeviceList* devices);
const char* TF_DeviceListName(const TF_DeviceList* devices, int index, TF_Status* status);
const char* TF_DeviceListType(const TF_DeviceList* devices, int index, TF_Status* status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* devices, int index, TF_Status* status);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList* devices, int index, TF_Status* status);

/* ---- Graphs ---- */

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);

/* Null if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
/* Steps through the nodes, from a `position` that you set to 0, and gives null after the last. */
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);

/* What is known of a tensor's shape before a run. An unknown rank or extent is -1. */
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims,
                            TF_Status* status);
/* Adds to what is known, and refuses to contradict it. */
void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int num_dims,
                            TF_Status* status);

/* These give a GraphDef, a VersionDef and an OpDef. */
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* proto, TF_Status* status);
void TF_GraphVersions(TF_Graph* graph, TF_Buffer* proto, TF_Status* status);
void TF_GraphGetOpDef(TF_Graph* graph, const char* op_type, TF_Buffer* proto, TF_Status* status);
/* A new buffer with an OpList of the ops that a graph may hold, whether or not they can run. */
TF_Buffer* TF_GetAllOpList(void);

/* ---- Importing a GraphDef ---- */

/* An import that fails leaves the graph as it was. */
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* proto,
                            const TF_ImportGraphDefOptions* options, TF_Status* status);
void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* proto,
                                             const TF_ImportGraphDefOptions* options,
                                             TF_Output* outputs, int num_outputs,
                                             TF_Status* status);
TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* proto,
                                                            const TF_ImportGraphDefOptions* options,
                                                            TF_Status* status);

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
/* With the prefix "a", the node "x" becomes "a/x". */
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
/* Whether a name, or a prefix, that the graph has already gets a number, as "x_1" does. */
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char yes);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options,
                                               unsigned char yes);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options,
                                              const char* device);
/* Imported nodes use a tensor, or wait for a node, that the graph has, in place of the named one.
 */
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name,
                                             int index, TF_Output replacement);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options,
                                                    const char* name, TF_Operation* replacement);
/* Every imported node runs after `node`. */
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options,
                                                  TF_Operation* node);
/* Asks what a tensor or a node of the GraphDef becomes. */
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name,
                                             int index);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options,
                                                const char* name);
int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options);
int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options);

/* The arrays belong to the results. The last one lists the mappings that named no tensor. */
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count,
                                           TF_Output** outputs);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** nodes);
void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results,
                                                        int* count, const char*** names,
                                                        int** indices);
void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results);

/* ---- Building a node ---- */

/* Start with TF_NewOperation, add the operands in the op's order, set the attributes that do not
 * follow from them, and finish. Finishing frees the description, and reports any earlier mistake.
 */
TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, const char* name);
TF_Operation* TF_FinishOperation(TF_OperationDescription* node, TF_Status* status);

void TF_AddInput(TF_OperationDescription* node, TF_Output input);
void TF_AddInputList(TF_OperationDescription* node, const TF_Output* inputs, int count);
void TF_AddControlInput(TF_OperationDescription* node, TF_Operation* earlier);
/* These two are recorded in the graph, but everything runs on the CPU. */
void TF_SetDevice(TF_OperationDescription* node, const char* device);
void TF_ColocateWith(TF_OperationDescription* node, TF_Operation* other);

void TF_SetAttrBool(TF_OperationDescription* node, const char* name, unsigned char value);
void TF_SetAttrBoolList(TF_OperationDescription* node, const char* name,
                        const unsigned char* values, int count);
void TF_SetAttrInt(TF_OperationDescription* node, const char* name, int64_t value);
void TF_SetAttrIntList(TF_OperationDescription* node, const char* name, const int64_t* values,
                       int count);
void TF_SetAttrFloat(TF_OperationDescription* node, const char* name, float value);
void TF_SetAttrFloatList(TF_OperationDescription* node, const char* name, const float* values,
                         int count);
void TF_SetAttrString(TF_OperationDescription* node, const char* name, const void* value,
                      size_t length);
void TF_SetAttrStringList(TF_OperationDescription* node, const char* name,
                          const void* const* values, const size_t* lengths, int count);
void TF_SetAttrType(TF_OperationDescription* node, const char* name, TF_DataType value);
void TF_SetAttrTypeList(TF_OperationDescription* node, const char* name, const TF_DataType* values,
                        int count);
void TF_SetAttrShape(TF_OperationDescription* node, const char* name, const int64_t* dims,
                     int num_dims);
void TF_SetAttrShapeList(TF_OperationDescription* node, const char* name,
                         const int64_t* const* dims, const int* num_dims, int count);
void TF_SetAttrTensorShapeProto(TF_OperationDescription* node, const char* name, const void* proto,
                                size_t length, TF_Status* status);
void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* node, const char* name,
                                    const void* const* protos, const size_t* lengths, int count,
                                    TF_Status* status);
void TF_SetAttrTensor(TF_OperationDescription* node, const char* name, TF_Tensor* value,
                      TF_Status* status);
void TF_SetAttrTensorList(TF_OperationDescription* node, const char* name, TF_Tensor* const* values,
                          int count, TF_Status* status);
void TF_SetAttrFuncName(TF_OperationDescription* node, const char* name, const char* function,
                        size_t length);
void TF_SetAttrPlaceholder(TF_OperationDescription* node, const char* name,
                           const char* placeholder);
/* Takes an AttrValue. */
void TF_SetAttrValueProto(TF_OperationDescription* node, const char* name, const void* proto,
                          size_t length, TF_Status* status);

/* ---- Inspecting a node ---- */

const char* TF_OperationName(TF_Operation* node);
const char* TF_OperationOpType(TF_Operation* node);
const char* TF_OperationDevice(TF_Operation* node);
void TF_OperationToNodeDef(TF_Operation* node, TF_Buffer* proto, TF_Status* status);

/* In these, `room` is the length of your array. One that gives a count gives the whole count, even
 * if that is more than there was room for. */
int TF_OperationNumInputs(TF_Operation* node);
TF_Output TF_OperationInput(TF_Input input);
TF_DataType TF_OperationInputType(TF_Input input);
void TF_OperationAllInputs(TF_Operation* node, TF_Output* inputs, int room);
int TF_OperationInputListLength(TF_Operation* node, const char* name, TF_Status* status);

int TF_OperationNumOutputs(TF_Operation* node);
TF_DataType TF_OperationOutputType(TF_Output output);
int TF_OperationOutputListLength(TF_Operation* node, const char* name, TF_Status* status);
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room);

int TF_OperationNumControlInputs(TF_Operation* node);
int TF_OperationGetControlInputs(TF_Operation* node, TF_Operation** earlier, int room);
int TF_OperationNumControlOutputs(TF_Operation* node);
int TF_OperationGetControlOutputs(TF_Operation* node, TF_Operation** later, int room);

int TF_OperationGetNumAttrs(TF_Operation* node);
int TF_OperationGetAttrNameLength(TF_Operation* node, int index);
/* Writes no terminating zero. */
void TF_OperationGetAttrName(TF_Operation* node, int index, char* name, TF_Status* status);

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size; /* -1 unless it is a list. */
  TF_AttrType type;
  /* The bytes of all its strings, or the extents of all its shapes. It is -1 for a single shape of
   * unknown rank, and for every other type. */
  int64_t total_size;
} TF_AttrMetadata;
TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* node, const char* name,
                                            TF_Status* status);

void TF_OperationGetAttrBool(TF_Operation* node, const char* name, unsigned char* value,
                             TF_Status* status);
void TF_OperationGetAttrBoolList(TF_Operation* node, const char* name, unsigned char* values,
                                 int room, TF_Status* status);
void TF_OperationGetAttrInt(TF_Operation* node, const char* name, int64_t* value,
                            TF_Status* status);
void TF_OperationGetAttrIntList(TF_Operation* node, const char* name, int64_t* values, int room,
                                TF_Status* status);
void TF_OperationGetAttrFloat(TF_Operation* node, const char* name, float* value,
                              TF_Status* status);
void TF_OperationGetAttrFloatList(TF_Operation* node, const char* name, float* values, int room,
                                  TF_Status* status);
void TF_OperationGetAttrType(TF_Operation* node, const char* name, TF_DataType* value,
                             TF_Status* status);
void TF_OperationGetAttrTypeList(TF_Operation* node, const char* name, TF_DataType* values,
                                 int room, TF_Status* status);
void TF_OperationGetAttrString(TF_Operation* node, const char* name, void* value, size_t room,
                               TF_Status* status);
void TF_OperationGetAttrShape(TF_Operation* node, const char* name, int64_t* dims, int room,
                              TF_Status* status);
/* These two put the bytes or the extents in `storage`, and point into it. */
void TF_OperationGetAttrStringList(TF_Operation* node, const char* name, void** values,
                                   size_t* lengths, int room, void* storage, size_t storage_size,
                                   TF_Status* status);
void TF_OperationGetAttrShapeList(TF_Operation* node, const char* name, int64_t** dims,
                                  int* num_dims, int room, int64_t* storage, int storage_size,
                                  TF_Status* status);
void TF_OperationGetAttrValueProto(TF_Operation* node, const char* name, TF_Buffer* proto,
                                   TF_Status* status);
void TF_OperationGetAttrTensorShapeProto(TF_Operation* node, const char* name, TF_Buffer* proto,
                                         TF_Status* status);
/* These three give new buffers or tensors, which are yours. */
void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* node, const char* name,
                                             TF_Buffer** protos, int room, TF_Status* status);
void TF_OperationGetAttrTensor(TF_Operation* node, const char* name, TF_Tensor** value,
                               TF_Status* status);
void TF_OperationGetAttrTensorList(TF_Operation* node, const char* name, TF_Tensor** values,
                                   int room, TF_Status* status);

/* ---- Functions ---- */

TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t length, TF_Status* status);
void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* proto, TF_Status* status);
const char* TF_FunctionName(TF_Function* function);
void TF_DeleteFunction(TF_Function* function);
/* Afterwards a node may have the function's name as its op type. `gradient` may be null. */
void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient,
                          TF_Status* status);
int TF_GraphNumFunctions(TF_Graph* graph);
/* Gives the number of new functions in the array, which are yours. */
int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status);

/* ---- Not implemented ----
 *
 * These let a binding compile and link. Each sets TF_UNIMPLEMENTED, and gives zero. */

typedef struct TF_ApiDefMap TF_ApiDefMap;
typedef struct TF_DeprecatedSession TF_DeprecatedSession;
typedef struct TF_FunctionOptions TF_FunctionOptions;
typedef struct TF_Library TF_Library;
typedef struct TF_Server TF_Server;
typedef struct TF_WhileParams {
  const int ninputs;
  TF_Graph* const cond_graph;
  const TF_Output* const cond_inputs;
  TF_Output cond_output;
  TF_Graph* const body_graph;
  const TF_Output* const body_inputs;
  TF_Output* const body_outputs;
  const char* name;
} TF_WhileParams;

void TF_AddGradients(TF_Graph*, TF_Output*, int, TF_Output*, int, TF_Output*, TF_Status*,
                     TF_Output*);
void TF_AddGradientsWithPrefix(TF_Graph*, const char*, TF_Output*, int, TF_Output*, int, TF_Output*,
                               TF_Status*, TF_Output*);
TF_WhileParams TF_NewWhile(TF_Graph*, TF_Output*, int, TF_Status*);
void TF_FinishWhile(const TF_WhileParams*, TF_Status*, TF_Output*);
void TF_AbortWhile(const TF_WhileParams*);
unsigned char TF_TryEvaluateConstant(TF_Graph*, TF_Output, TF_Tensor**, TF_Status*);
void TF_UpdateEdge(TF_Graph*, TF_Output, TF_Input, TF_Status*);

TF_Function* TF_GraphToFunction(const TF_Graph*, const char*, unsigned char, int,
                                const TF_Operation* const*, int, const TF_Output*, int,
                                const TF_Output*, const char* const*, const TF_FunctionOptions*,
                                const char*, TF_Status*);
TF_Function* TF_GraphToFunctionWithControlOutputs(const TF_Graph*, const char*, unsigned char, int,
                                                  const TF_Operation* const*, int, const TF_Output*,
                                                  int, const TF_Output*, const char* const*, int,
                                                  const TF_Operation* const*, const char* const*,
                                                  const TF_FunctionOptions*, const char*,
                                                  TF_Status*);
void TF_FunctionGetAttrValueProto(TF_Function*, const char*, TF_Buffer*, TF_Status*);
void TF_FunctionSetAttrValueProto(TF_Function*, const char*, const void*, size_t, TF_Status*);

void TF_SessionPRunSetup(TF_Session*, const TF_Output*, int, const TF_Output*, int,
                         const TF_Operation* const*, int, const char**, TF_Status*);
void TF_SessionPRun(TF_Session*, const char*, const TF_Output*, TF_Tensor* const*, int,
                    const TF_Output*, TF_Tensor**, int, const TF_Operation* const*, int,
                    TF_Status*);
void TF_DeletePRunHandle(const char*);

TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions*, TF_Status*);
void TF_ExtendGraph(TF_DeprecatedSession*, const void*, size_t, TF_Status*);
void TF_Run(TF_DeprecatedSession*, const TF_Buffer*, const char**, TF_Tensor**, int, const char**,
            TF_Tensor**, int, const char**, int, TF_Buffer*, TF_Status*);
void TF_PRunSetup(TF_DeprecatedSession*, const char**, int, const char**, int, const char**, int,
                  const char**, TF_Status*);
void TF_PRun(TF_DeprecatedSession*, const char*, const char**, TF_Tensor**, int, const char**,
             TF_Tensor**, int, const char**, int, TF_Status*);
TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession*, TF_Status*);
void TF_CloseDeprecatedSession(TF_DeprecatedSession*, TF_Status*);
void TF_DeleteDeprecatedSession(TF_DeprecatedSession*, TF_Status*);
void TF_Reset(const TF_SessionOptions*, const char**, int, TF_Status*);

TF_Library* TF_LoadLibrary(const char*, TF_Status*);
TF_Buffer TF_GetOpList(TF_Library*);
void TF_DeleteLibraryHandle(TF_Library*);
void TF_RegisterFilesystemPlugin(const char*, TF_Status*);
void TF_RegisterLogListener(void (*)(const char*));
TF_Buffer* TF_GetAllRegisteredKernels(TF_Status*);
TF_Buffer* TF_GetRegisteredKernelsForOp(const char*, TF_Status*);

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer*, TF_Status*);
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap*, const char*, size_t, TF_Status*);
void TF_ApiDefMapPut(TF_ApiDefMap*, const char*, size_t, TF_Status*);
void TF_DeleteApiDefMap(TF_ApiDefMap*);

TF_Server* TF_NewServer(const void*, size_t, TF_Status*);
const char* TF_ServerTarget(TF_Server*);
void TF_ServerStart(TF_Server*, TF_Status*);
void TF_ServerJoin(TF_Server*, TF_Status*);
void TF_ServerStop(TF_Server*, TF_Status*);
void TF_DeleteServer(TF_Server*);

#ifdef __cplusplus
}
#endif

#endif
