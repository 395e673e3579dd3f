// Reads a checkpoint's tensors without a graph.

#include <algorithm>

#include "base/text.h"
#include "c/status.h"
#include "c/tensor.h"
#include "formats/checkpoints/checkpoint.h"
#include "tensorflow/c/c_api_experimental.h"

using namespace headrace;
using namespace headrace::c;

struct TF_CheckpointReader {
  explicit TF_CheckpointReader(const char* prefix) : checkpoint(prefix) {
    for (const auto& [key, entry] : checkpoint.entries()) keys.push_back(key.c_str());
  }

  formats::CheckpointReader checkpoint;
  std::vector<const char*> keys;
};

TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix, TF_Status* status) {
  return guarded(status, [&] { return new TF_CheckpointReader(prefix); }, nullptr);
}

void TF_DeleteCheckpointReader(TF_CheckpointReader* reader) { delete reader; }

int TF_CheckpointReaderSize(TF_CheckpointReader* reader) {
  return static_cast<int>(reader->keys.size());
}

const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader, int index) {
  return index >= 0 && index < std::ssize(reader->keys) ? reader->keys[index] : nullptr;
}

int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader, const char* key) {
  return reader->checkpoint.entries().contains(key) ? 1 : 0;
}

TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader* reader, const char* key) {
  return guarded(nullptr, [&] { return c_type(reader->checkpoint.entry(key).type); }, c_type({0}));
}

int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader* reader, const char* key) {
  const auto rank = [&] { return static_cast<int>(reader->checkpoint.entry(key).shape.size()); };
  return guarded(nullptr, rank, -1);
}

void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader* reader, const char* key,
                                         int64_t* dims, int num_dims, TF_Status* status) {
  guarded(status, [&] {
    const Shape& shape = reader->checkpoint.entry(key).shape;
    require(num_dims == std::ssize(shape), "{} has rank {}, not {}", in_quotes(key), shape.size(),
            num_dims);
    std::ranges::copy(shape, dims);
  });
}

TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader* reader, const char* key,
                                        TF_Status* status) {
  const auto read = [&] {
    return new TF_Tensor(to_c(reader->checkpoint.read(key), reader->checkpoint.entry(key).type));
  };
  return guarded(status, read, nullptr);
}
