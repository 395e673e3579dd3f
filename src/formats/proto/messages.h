#pragma once

// Readers and writers of the messages that other messages contain.

#include <map>
#include <string>

#include "formats/models/saved_model.h"
#include "formats/proto/wire.h"

namespace headrace::formats {

/// An element of a map with string keys.
struct MapEntry {
  std::string key;
  Reader value{""};
};
MapEntry read_entry(Reader in);

PartialShape read_shape(Reader in);
Writer shape_message(const PartialShape& shape);
TensorLiteral read_tensor(Reader in);
Writer tensor_message(const TensorLiteral& literal);
/// A plain or a string tensor with its elements in the list of their type or, if `as_content` and
/// they are plain, as bytes.
Writer tensor_message(DataType type, const Tensor& tensor, bool as_content);
/// Makes every byte of a bool tensor 0 or 1, as compiled code assumes. Ignores other dtypes.
void normalize_bools(const Tensor& tensor);

/// Adds to `graph`, since a message may come in several parts.
void read_graph(Reader in, GraphDef& graph);
Writer graph_message(const GraphDef& graph);

MetaGraph read_meta_graph(Reader in);
SavedModel read_saved_model(Reader in);
ObjectGraph read_object_graph(Reader in);

struct TypeSpec {
  std::string name;
  int components = 0;
};
TypeSpec read_type_spec(Reader in);

}  // namespace headrace::formats
