#pragma once

// What a SavedModel holds beside its graphs. Nothing here is checked against the graph: a name or
// an id may refer to nothing.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/models/graph_def.h"

namespace headrace::formats {

/// One input or output of a signature.
struct TensorInfo {
  enum class Encoding : uint8_t { Dense, Sparse, Composite };
  Encoding encoding = Encoding::Dense;
  /// Dense only: a tensor of the graph, such as "x:0".
  std::string name;
  DataType type;
  PartialShape shape;
  /// Sparse: indices, values and dense shape, in that order, of which files give only the names.
  /// Composite: the components in the order of the type's spec. That is the same for a sparse
  /// tensor; for a ragged one it is the flat values, then the row splits from the outermost.
  std::vector<TensorInfo> components;
  /// Composite only: "SparseTensorSpec", "RaggedTensorSpec" or the name of another spec.
  std::string composite_type;
};

struct SignatureDef {
  std::map<std::string, TensorInfo> inputs;
  std::map<std::string, TensorInfo> outputs;
  std::string method;
  /// Values for inputs that a caller leaves out.
  std::map<std::string, TensorLiteral> defaults;
};

struct SaverDef {
  std::string filename_tensor;  ///< Fed the checkpoint's prefix.
  std::string save_tensor;
  std::string restore_op;
};

/// The init op expects `tensor` to be fed the path of `assets/filename`.
struct AssetFile {
  std::string tensor;
  std::string filename;  ///< As the file gives it: it may try to leave the folder.
};

/// A CollectionDef of node names, or of serialised messages.
struct Collection {
  std::vector<std::string> nodes;
  std::vector<std::string> bytes;
};

/// A Python object that TensorFlow 2 saved. Its id is its position in ObjectGraph::objects.
struct SavedObject {
  enum class Kind : uint8_t { Other, Asset, Function, Variable, Constant, Resource, Captured };
  Kind kind = Kind::Other;
  /// Attribute names and the ids that they lead to. There may be cycles.
  std::vector<std::pair<std::string, int>> children;
  /// Function (concrete ones too): a name in the graph's library for each trace.
  std::vector<std::string> traces;
  /// Function only: whether it is one concrete function, whose Python arguments are settled.
  bool is_concrete = false;
  /// Function only: a serialised FunctionSpec, for `read_arguments`.
  std::string parameters;
  /// Variable: its own name, which need not be unique. Constant: a Const node of the main graph.
  /// Captured: a tensor inside `traces[0]`.
  std::string name;
  /// Variable only.
  DataType type;
  PartialShape shape;
  /// Asset only: a position in MetaGraph::assets.
  int asset = -1;

  /// A variable that an optimiser keeps for another. It is no object's child.
  struct Slot {
    int original = 0;
    std::string name;
    int variable = 0;
  };
  std::vector<Slot> slots;
  /// The ids of two functions that give and take state which is not in variables.
  struct Saveable {
    int save = 0;
    int restore = 0;
  };
  std::map<std::string, Saveable> saveables;
};

/// A tensor among the nested arguments or results of a trace.
struct StructureLeaf {
  /// The spec's own name, which for an argument is the parameter's. Often empty for results.
  std::string name;
  /// The keys, fields and positions that lead to it; empty for a lone result. An argument's path
  /// starts with "0" if it is positional and "1" if it is a keyword.
  std::vector<std::string> path;
  DataType type;
  PartialShape shape;
  /// For a part of a composite tensor: the name of its spec, and the part's position. Such a leaf
  /// has the whole tensor's path, and no name, type or shape.
  std::string composite_type;
  int component = -1;
};

/// One trace of a saved `tf.function`.
struct ConcreteFunction {
  /// In the order of the FunctionDef's arguments and results.
  std::vector<StructureLeaf> inputs;
  std::vector<StructureLeaf> outputs;
  /// Ids of the objects that are passed after `inputs`.
  std::vector<int> bound_inputs;
  /// A serialised StructuredValue of all its arguments, for `read_arguments`.
  std::string arguments;
};

struct ObjectGraph {
  std::vector<SavedObject> objects;  ///< The root comes first. Empty in TensorFlow 1's files.
  std::map<std::string, ConcreteFunction> functions;
};

struct MetaGraph {
  std::vector<std::string> tags;
  std::string tensorflow_version;
  GraphDef graph;
  /// The entry points. `__saved_model_init_op` and `__saved_model_train_op` are not among them.
  std::map<std::string, SignatureDef> signatures;
  std::optional<SaverDef> saver;
  /// The node to run after restoring, wherever the file names it. Empty if there is none.
  std::string init_op;
  /// From `asset_file_def`, or else from the collection that TensorFlow 1 used.
  std::vector<AssetFile> assets;
  std::map<std::string, Collection> collections;
  ObjectGraph object_graph;
};

struct SavedModel {
  std::vector<MetaGraph> meta_graphs;
};

/// Binary messages. The results do not point into `bytes`. They throw DataLoss.
SavedModel parse_saved_model(std::string_view bytes);
MetaGraph parse_meta_graph(std::string_view bytes);

/// The checkpoint entry, a string scalar, that describes the saved objects.
inline constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";

}  // namespace headrace::formats
