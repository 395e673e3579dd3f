// Adds nodes to a graph one at a time.

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "c/graph/graph.h"
#include "c/ops/attr_values.h"
#include "formats/proto/messages.h"

using namespace headrace;
using namespace headrace::c;
using formats::AttrValue;

struct TF_OperationDescription {
  std::shared_ptr<Graph> graph;
  formats::NodeDef def;
  std::vector<Operand> operands;
  std::vector<TF_Output> inputs;
  std::vector<TF_Operation*> control_inputs;
  /// The first mistake made through a function that has no status.
  std::optional<Error> mistake;
};

namespace {

constexpr const char* kColocation = "_class";

template <class Step>
void deferring_errors(TF_OperationDescription* node, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    if (!node->mistake) node->mistake = error;
  }
}

void add_operand(TF_OperationDescription* node, const TF_Output* inputs, int count, bool is_list) {
  deferring_errors(node, [&] {
    Operand& operand = node->operands.emplace_back(Operand{.is_list = is_list});
    for (int i = 0; i < count; ++i) {
      node->graph->check(inputs[i]);
      node->inputs.push_back(inputs[i]);
      operand.types.push_back(inputs[i].oper->output_types[inputs[i].index]);
    }
  });
}

void set(TF_OperationDescription* node, const char* name, const AttrValue& value) {
  deferring_errors(node, [&] {
    if (name == std::string_view(kColocation)) node->def.attrs.erase(name);
    const auto [entry, is_new] = node->def.attrs.try_emplace(name, value);
    if (!is_new && serialize(entry->second) != serialize(value))
      fail("the attribute {} is given two values", in_quotes(name));
  });
}

AttrValue shape_protos_attr(const void* const* protos, const size_t* lengths, int count,
                            bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (int i = 0; i < count; ++i) {
    const std::string_view bytes = bytes_at(protos[i], lengths[i]);
    attr.shapes.push_back(
        parsed("TensorShapeProto", [&] { return formats::read_shape(formats::Reader(bytes)); }));
  }
  return attr;
}

TF_Operation* finish(TF_OperationDescription& description) {
  Graph& graph = *description.graph;
  formats::NodeDef def = description.def;
  const std::lock_guard lock(graph.mutex);
  if (description.mistake) throw Error(*description.mistake);
  require(is_node_name(def.name), "a node cannot have that name");
  require(!graph.by_name.contains(def.name), "the graph has a node of that name already");
  const Signature* signature = graph.library.find(def.op);
  if (signature == nullptr) fail("there is no such op{}", suggestion(def.op, op_names()));

  const size_t fitting = infer_attrs(*signature, description.operands, def.attrs);
  require(description.operands.size() == signature->inputs.size(),
          "it takes {} operands, but has {}", signature->inputs.size(),
          description.operands.size());
  if (fitting < signature->inputs.size()) {
    const Argument& argument = signature->inputs[fitting];
    fail("the operand {} must be added with {}", in_quotes(argument.name),
         argument.is_list() ? "TF_AddInputList" : "TF_AddInput");
  }
  std::vector<std::unique_ptr<TF_Operation>> added;
  TF_Operation* node = added.emplace_back(make_node(std::move(def), *signature, graph)).get();
  check_attr_values(*signature, node->def.attrs);
  node->inputs = description.inputs;
  node->control_inputs = description.control_inputs;
  check_inputs(*node);
  infer_facts(*node, graph.producer);
  graph.add(std::move(added));
  return node;
}

}  // namespace

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, const char* name) {
  return new TF_OperationDescription{graph->shared, {.name = name, .op = op_type}};
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* node, TF_Status* status) {
  const std::unique_ptr<TF_OperationDescription> description(node);
  const auto add = [&] {
    try {
      return finish(*description);
    } catch (const Error& error) {
      throw located(error, description->def);
    }
  };
  return guarded(status, add, nullptr);
}

void TF_AddInput(TF_OperationDescription* node, TF_Output input) {
  add_operand(node, &input, 1, false);
}

void TF_AddInputList(TF_OperationDescription* node, const TF_Output* inputs, int count) {
  add_operand(node, inputs, count, true);
}

void TF_AddControlInput(TF_OperationDescription* node, TF_Operation* earlier) {
  deferring_errors(node, [&] {
    node->graph->check(earlier);
    node->control_inputs.push_back(earlier);
  });
}

void TF_SetDevice(TF_OperationDescription* node, const char* device) { node->def.device = device; }

void TF_ColocateWith(TF_OperationDescription* node, TF_Operation* other) {
  deferring_errors(node, [&] {
    node->graph->check(other);
    AttrValue& groups = node->def.attrs[kColocation];
    groups.is_list = true;
    const std::string group = "loc:@" + other->def.name;
    if (std::ranges::count(groups.strings, group) == 0) groups.strings.push_back(group);
    std::ranges::sort(groups.strings);
  });
}

void TF_SetAttrBool(TF_OperationDescription* node, const char* name, unsigned char value) {
  set(node, name, bools_attr(&value, 1, false));
}

void TF_SetAttrBoolList(TF_OperationDescription* node, const char* name,
                        const unsigned char* values, int count) {
  set(node, name, bools_attr(values, count, true));
}

void TF_SetAttrInt(TF_OperationDescription* node, const char* name, int64_t value) {
  set(node, name, ints_attr(&value, 1, false));
}

void TF_SetAttrIntList(TF_OperationDescription* node, const char* name, const int64_t* values,
                       int count) {
  set(node, name, ints_attr(values, count, true));
}

void TF_SetAttrFloat(TF_OperationDescription* node, const char* name, float value) {
  set(node, name, floats_attr(&value, 1, false));
}

void TF_SetAttrFloatList(TF_OperationDescription* node, const char* name, const float* values,
                         int count) {
  set(node, name, floats_attr(values, count, true));
}

void TF_SetAttrString(TF_OperationDescription* node, const char* name, const void* value,
                      size_t length) {
  set(node, name, strings_attr(&value, &length, 1, false));
}

void TF_SetAttrStringList(TF_OperationDescription* node, const char* name,
                          const void* const* values, const size_t* lengths, int count) {
  set(node, name, strings_attr(values, lengths, count, true));
}

void TF_SetAttrType(TF_OperationDescription* node, const char* name, TF_DataType value) {
  set(node, name, types_attr(&value, 1, false));
}

void TF_SetAttrTypeList(TF_OperationDescription* node, const char* name, const TF_DataType* values,
                        int count) {
  set(node, name, types_attr(values, count, true));
}

void TF_SetAttrShape(TF_OperationDescription* node, const char* name, const int64_t* dims,
                     int num_dims) {
  set(node, name, shapes_attr(&dims, &num_dims, 1, false));
}

void TF_SetAttrShapeList(TF_OperationDescription* node, const char* name,
                         const int64_t* const* dims, const int* num_dims, int count) {
  set(node, name, shapes_attr(dims, num_dims, count, true));
}

void TF_SetAttrTensorShapeProto(TF_OperationDescription* node, const char* name, const void* proto,
                                size_t length, TF_Status* status) {
  guarded(status, [&] { set(node, name, shape_protos_attr(&proto, &length, 1, false)); });
}

void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* node, const char* name,
                                    const void* const* protos, const size_t* lengths, int count,
                                    TF_Status* status) {
  guarded(status, [&] { set(node, name, shape_protos_attr(protos, lengths, count, true)); });
}

void TF_SetAttrTensor(TF_OperationDescription* node, const char* name, TF_Tensor* value,
                      TF_Status* status) {
  guarded(status, [&] { set(node, name, tensors_attr(&value, 1, false)); });
}

void TF_SetAttrTensorList(TF_OperationDescription* node, const char* name, TF_Tensor* const* values,
                          int count, TF_Status* status) {
  guarded(status, [&] { set(node, name, tensors_attr(values, count, true)); });
}

void TF_SetAttrFuncName(TF_OperationDescription* node, const char* name, const char* function,
                        size_t length) {
  set(node, name, {.functions = {{std::string(function, length)}}});
}

void TF_SetAttrPlaceholder(TF_OperationDescription* node, const char* name,
                           const char* placeholder) {
  set(node, name, {.placeholder = placeholder});
}

void TF_SetAttrValueProto(TF_OperationDescription* node, const char* name, const void* proto,
                          size_t length, TF_Status* status) {
  guarded(status, [&] { set(node, name, parse_attr(bytes_at(proto, length))); });
}
