#pragma once

// The operands, results and attributes of each of TensorFlow's ops.
//
// They are kept in signatures.txt, which tools/write_op_signatures.py writes. A line has four
// parts:
//
//   ConcatV2|values:$T:#N axis:$Tidx|output:$T|N:int:>2 T:type Tidx:type:=int32:~int32,int64
//
// An operand or a result has a fixed type, the type in an attribute ($T), or a list of types (*T).
// #N gives its length, and & makes it a reference. An attribute's kind ends in * if it is a list.
// Its default follows =, its least value or length >, and its allowed values ~. A text starts with
// ' and is percent-encoded. A shape is ? or its extents after [.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/models/graph_def.h"
#include "tensorflow/c/tf_attrtype.h"

namespace headrace::c {

/// The GraphDef version of the TensorFlow whose ops these are.
inline constexpr int kNewestProducer = 2129;

struct Argument : formats::ArgDef {
  bool is_reference = false;
  bool is_list() const { return !number_attr.empty() || !type_list_attr.empty(); }
};

struct Attribute {
  std::string name;
  TF_AttrType kind = TF_ATTR_STRING;
  bool is_list = false;
  std::optional<formats::AttrValue> default_value;
  std::optional<int64_t> minimum;
  std::optional<formats::AttrValue> allowed;
};

struct Signature {
  std::string name;
  bool is_stateful = false;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Attribute> attrs;

  /// Null if there is none.
  const Attribute* find_attr(std::string_view attr) const;
};

/// Null if TensorFlow has no such op. The result lasts for ever.
const Signature* find_signature(std::string_view op);
std::vector<std::string> op_names();

/// From and to an OpDef.
Signature parse_signature(std::string_view bytes);
std::string serialize(const Signature& signature);

/// TensorFlow's name for a kind, such as "list(int)".
std::string kind_name(TF_AttrType kind, bool is_list);

}  // namespace headrace::c
