#pragma once

// TensorFlow's checkpoints ("tensor bundles"): PREFIX.index and PREFIX.data-NNNNN-of-NNNNN.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/workers.h"
#include "formats/models/graph_def.h"

namespace headrace::formats {

/// A box inside a tensor, with one extent for each axis.
struct Slice {
  struct Extent {
    int64_t start = 0;
    int64_t length = -1;  ///< -1 is the whole axis.
  };
  std::vector<Extent> extents;
};

/// An element of the `shape_and_slices` input of SaveV2 and RestoreV2, such as "200 2 0,100:-".
struct SliceSpec {
  Shape full_shape;
  Slice slice;
  /// The shape of the slice itself.
  Shape shape() const;
};
/// Throws unless `text` is a spec whose slice lies inside its shape.
SliceSpec parse_slice_spec(std::string_view text);

struct CheckpointEntry {
  DataType type;
  Shape shape;
  int shard = 0;
  int64_t offset = 0;
  int64_t size = 0;
  /// The masked CRC32C of the stored bytes.
  uint32_t crc = 0;
  /// The pieces of a partitioned variable, which has no bytes and no CRC of its own.
  std::vector<Slice> slices;
};

/// Reads tensors from a checkpoint. Every method may be called from several threads at once.
///
/// The files are held open until the reader is destroyed, and are never mapped. The tensors that it
/// returns own their memory.
class CheckpointReader {
 public:
  /// Reads the index and opens the shards. Throws NotFound or DataLoss.
  explicit CheckpointReader(const std::string& prefix);
  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;
  ~CheckpointReader();

  /// By key. The pieces of partitioned variables are not listed.
  const std::map<std::string, CheckpointEntry, std::less<>>& entries() const;
  /// Throws NotFound.
  const CheckpointEntry& entry(std::string_view key) const;

  /// Reads what RestoreV2 would: the whole tensor if `slice_spec` is empty, and otherwise that
  /// slice, however the tensor was partitioned. Throws DataLoss if a CRC fails. `workers`, if
  /// given, share the reading of a large tensor.
  Tensor read(std::string_view key, std::string_view slice_spec = {},
              Workers* workers = nullptr) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// What SaveV2 takes for one tensor. Items with slice specs may share a key.
struct CheckpointItem {
  std::string key;
  Tensor tensor;
  std::string slice_spec;
};

/// Writes a checkpoint of one shard, creating the prefix's folder if need be. A kill at any
/// moment leaves the old checkpoint or the new one.
void write_checkpoint(const std::string& prefix, const std::vector<CheckpointItem>& items);

}  // namespace headrace::formats
