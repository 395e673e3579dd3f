#pragma once

// TensorFlow's graph messages as plain structs.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/constant.h"
#include "headrace/tensor.h"

namespace headrace::formats {

/// A value of TensorFlow's DataType enum, which has members (quantised, reference) that DType
/// lacks.
struct DataType {
  int code = 0;
  /// The dtype that holds it. A reference type gives its base, a quantised type its integer.
  std::optional<DType> dtype() const;
  bool is_reference() const { return code > 100; }
  static DataType of(DType dtype);
  /// TensorFlow's name for it, such as "DT_FLOAT_REF", or the number if it has none.
  std::string name() const;
  static std::optional<DataType> named(std::string_view name);
};

/// No value for an unknown rank; -1 for an unknown extent.
using PartialShape = std::optional<Shape>;

/// A TensorProto. A short list of values stays short: the last one repeats to fill `shape`.
struct TensorLiteral {
  DataType type;
  Shape shape;
  /// Has `shape` if every element was stored, and otherwise rank 1 and at least one element. Null
  /// for dtypes that headrace cannot hold.
  ConstantPtr stored;
  /// Where `stored` is null: the serialised TensorProto, so that it can be written back.
  std::string opaque;
  /// Every element. Throws if `stored` is null.
  Tensor expanded() const;
};

struct AttrValue;
using Attrs = std::map<std::string, AttrValue, std::less<>>;

struct FunctionRef {
  std::string name;
  std::shared_ptr<const Attrs> attrs;  ///< May be null.
};

/// A single value is a list of one, with `is_list` false.
struct AttrValue {
  bool is_list = false;
  std::vector<std::string> strings;
  std::vector<int64_t> ints;
  std::vector<float> floats;
  std::vector<bool> bools;
  std::vector<DataType> types;
  std::vector<PartialShape> shapes;
  std::vector<TensorLiteral> tensors;
  std::vector<FunctionRef> functions;
  std::string placeholder;  ///< In a function body: the name of the caller's attribute.
};

struct NodeDef {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  std::string device;
  Attrs attrs;
};

struct ArgDef {
  std::string name;
  DataType type;
  std::string type_attr;
  std::string number_attr;
  std::string type_list_attr;
};

struct FunctionDef {
  std::string name;
  std::vector<ArgDef> inputs;
  std::vector<ArgDef> outputs;
  std::vector<NodeDef> nodes;
  std::map<std::string, std::string> ret;
  std::map<std::string, std::string> control_ret;
  Attrs attrs;
  bool is_stateful = false;
  /// The serialised AttrDefs of its signature, so that they can be written back.
  std::vector<std::string> attr_defs;
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::map<std::string, FunctionDef, std::less<>> functions;
  int producer = 0;
};

/// Parses a binary GraphDef. The result does not point into `bytes`. Throws DataLoss.
GraphDef parse_graph_def(std::string_view bytes);
NodeDef parse_node_def(std::string_view bytes);
std::string serialize(const GraphDef& graph);
std::string serialize(const NodeDef& node);

}  // namespace headrace::formats
