/* One program that prints what the C API does. tests/python/test_c_api.py links it against
 * TensorFlow and against headrace, and compares the two transcripts. Error messages are the one
 * thing that may differ, so only their codes are printed. */

#ifndef HEADRACE_TESTS_C_TRANSCRIPT_H_
#define HEADRACE_TESTS_C_TRANSCRIPT_H_

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
/* An array of int64_t, and its length. */
#define DIMS(...) (int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__}))

/* Every call of the main thread sets this one. */
extern TF_Status* status;

/* Prints the code of the last call. */
void show_code(const char* label);
/* Ends the program unless the last call went well. */
void need_ok(const char* label);
#define SHOW(number) printf("%s = %lld\n", #number, (long long)(number))
#define SHOW_TEXT(text) printf("%s = \"%s\"\n", #text, text)
/* Prints a call's result, and then its code. */
#define SHOW_CALL(call) (SHOW(call), show_code("  gives"))
#define TRY(call) (call, show_code(#call))

void show_dims(const int64_t* dims, int num_dims);
void show_tensor(const char* label, const TF_Tensor* tensor);
void show_static_shape(TF_Graph* graph, TF_Output output);
/* Prints each node with its edges, types and shapes. */
void show_graph(TF_Graph* graph);
/* Prints a message in hexadecimal, after the name of its type, and deletes the buffer. The test
 * parses it, since equal messages need not have equal bytes. */
void show_message(const char* type, TF_Buffer* buffer);

TF_Buffer* read_whole(const char* path);
TF_Tensor* tensor_of(TF_DataType type, const int64_t* dims, int num_dims, const void* elements);
TF_Output output_named(TF_Graph* graph, const char* name, int index);

/* These add a node to a graph, and give its first output. */
TF_Output finish(TF_OperationDescription* node);
TF_Output placeholder(TF_Graph* graph, const char* name, TF_DataType type, const int64_t* dims,
                      int num_dims);
TF_Output constant(TF_Graph* graph, const char* name, TF_Tensor* consumed);
TF_Output binary(TF_Graph* graph, const char* op, const char* name, TF_Output a, TF_Output b);

/* The parts of the transcript. They read the files that the test has put in the working folder. */
void show_values(void);
void show_building(void);
void show_importing(void);
void show_sessions(void);
void show_eager(void);
/* Deletes a session and a context that have run, as the destructor of a global does. */
void delete_at_exit(void);
extern TF_Session* last_session;
/* Runs the models that a file lists: see models.c. */
void show_models(const char* list);

#endif
