/* Runs the models that a file lists. Its words are:
 *
 *   threads COUNT                       sets the intra-op threads of the sessions that follow
 *   graph PATH                          starts a session on a binary GraphDef
 *   saved PATH COUNT TAG...             or on a SavedModel
 *   feed NODE INDEX TYPE RANK DIM... FILE
 *   target NODE
 *   fetch NODE INDEX FILE
 *   run                                 runs those, and writes what it fetches
 *   nodes                               prints the graph
 *   tasks                               prints the number of threads in the process
 *   close
 *
 * A file holds a tensor's bytes. In one of strings, each follows its length, which has 4 bytes. */

#include "transcript.h"

enum { kMost = 256, kLongestWord = 1024 };

static FILE* list;
static char threads;

static const char* word_into(char* word) { return fscanf(list, "%1023s", word) == 1 ? word : ""; }

static int64_t number(void) {
  char word[kLongestWord];
  return atoll(word_into(word));
}

static TF_Output read_output(TF_Graph* graph) {
  char name[kLongestWord];
  word_into(name);
  return output_named(graph, name, (int)number());
}

/* A tensor of strings points into `*bytes`. */
static TF_Tensor* read_tensor(TF_Buffer** bytes) {
  const TF_DataType type = (TF_DataType)number();
  const int rank = (int)number();
  int64_t dims[32];
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= dims[axis] = number();
  char path[kLongestWord];
  *bytes = read_whole(word_into(path));
  if (type != TF_STRING) return tensor_of(type, dims, rank, (*bytes)->data);
  TF_Tensor* tensor = TF_AllocateTensor(type, dims, rank, count * sizeof(TF_TString));
  const char* next = (*bytes)->data;
  for (TF_TString* text = TF_TensorData(tensor); count-- > 0; ++text) {
    uint32_t size;
    memcpy(&size, next, sizeof size);
    TF_StringInit(text);
    TF_StringAssignView(text, next + sizeof size, size);
    next += sizeof size + size;
  }
  return tensor;
}

static void write_tensor(const char* path, const TF_Tensor* tensor) {
  printf("fetched %s %d", path, TF_TensorType(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis)
    printf(" %lld", (long long)TF_Dim(tensor, axis));
  printf("\n");
  FILE* file = fopen(path, "wb");
  const int64_t count = TF_TensorElementCount(tensor);
  if (TF_TensorType(tensor) != TF_STRING)
    fwrite(TF_TensorData(tensor), TF_DataTypeSize(TF_TensorType(tensor)), count, file);
  for (int64_t i = 0; TF_TensorType(tensor) == TF_STRING && i < count; ++i) {
    const TF_TString* text = (const TF_TString*)TF_TensorData(tensor) + i;
    const uint32_t size = (uint32_t)TF_StringGetSize(text);
    fwrite(&size, sizeof size, 1, file);
    fwrite(TF_StringGetDataPointer(text), 1, size, file);
  }
  fclose(file);
}

static TF_Session* open_model(const char* kind, TF_Graph* graph) {
  char path[kLongestWord];
  printf("model %s\n", word_into(path));
  TF_SessionOptions* options = TF_NewSessionOptions();
  /* The second field is soft placement, which TensorFlow needs for nodes that ask for a GPU. */
  TF_SetConfig(options, (char[]){0x10, threads, 0x38, 1}, 4, status);
  TF_Session* session;
  if (strcmp(kind, "saved") == 0) {
    char words[8][kLongestWord];
    const char* tags[8];
    const int count = (int)number();
    for (int i = 0; i < count; ++i) tags[i] = word_into(words[i]);
    session = TF_LoadSessionFromSavedModel(options, NULL, path, tags, count, graph, NULL, status);
  } else {
    TF_Buffer* proto = read_whole(path);
    TF_ImportGraphDefOptions* import = TF_NewImportGraphDefOptions();
    TF_GraphImportGraphDef(graph, proto, import, status);
    need_ok(path);
    TF_DeleteImportGraphDefOptions(import);
    TF_DeleteBuffer(proto);
    session = TF_NewSession(graph, options, status);
  }
  need_ok(path);
  TF_DeleteSessionOptions(options);
  return session;
}

static void show_tasks(void) {
  FILE* file = fopen("/proc/self/status", "r");
  for (char line[kLongestWord]; fgets(line, sizeof line, file) != NULL;) {
    if (strncmp(line, "Threads:", 8) == 0) printf("%s", line);
  }
  fclose(file);
}

static void use_model(TF_Graph* graph, TF_Session* session) {
  static char paths[kMost][kLongestWord];
  TF_Output feeds[kMost], fetches[kMost];
  TF_Tensor *fed[kMost], *fetched[kMost];
  TF_Buffer* bytes[kMost];
  const TF_Operation* targets[kMost];
  int num_feeds = 0, num_fetches = 0, num_targets = 0;
  for (char word[kLongestWord]; *word_into(word) && strcmp(word, "close") != 0;) {
    if (strcmp(word, "feed") == 0) {
      feeds[num_feeds] = read_output(graph);
      fed[num_feeds] = read_tensor(&bytes[num_feeds]);
      ++num_feeds;
    } else if (strcmp(word, "fetch") == 0) {
      fetches[num_fetches] = read_output(graph);
      word_into(paths[num_fetches++]);
    } else if (strcmp(word, "target") == 0) {
      targets[num_targets++] = output_named(graph, word_into(word), 0).oper;
    } else if (strcmp(word, "nodes") == 0) {
      show_graph(graph);
    } else if (strcmp(word, "tasks") == 0) {
      show_tasks();
    } else {
      TF_SessionRun(session, NULL, feeds, fed, num_feeds, fetches, fetched, num_fetches, targets,
                    num_targets, NULL, status);
      show_code("run");
      for (int i = 0; i < num_fetches && fetched[i] != NULL; ++i) {
        printf("rank %d before the run\n", TF_GraphGetTensorNumDims(graph, fetches[i], status));
        write_tensor(paths[i], fetched[i]);
        TF_DeleteTensor(fetched[i]);
      }
      for (int i = 0; i < num_feeds; ++i) {
        TF_DeleteTensor(fed[i]);
        TF_DeleteBuffer(bytes[i]);
      }
      num_feeds = num_fetches = num_targets = 0;
    }
  }
}

void show_models(const char* path) {
  list = fopen(path, "r");
  if (list == NULL) perror(path), exit(1);
  for (char kind[kLongestWord]; *word_into(kind);) {
    if (strcmp(kind, "threads") == 0) {
      threads = (char)number();
      continue;
    }
    TF_Graph* graph = TF_NewGraph();
    TF_Session* session = open_model(kind, graph);
    use_model(graph, session);
    TF_DeleteSession(session, status);
    TF_DeleteGraph(graph);
  }
  fclose(list);
}
