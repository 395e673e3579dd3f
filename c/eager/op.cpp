// Builds and runs one eager op.

#include "base/text.h"
#include "c/eager/context.h"
#include "c/ops/attr_values.h"
#include "tensorflow/c/eager/c_api_experimental.h"

using namespace headrace;
using namespace headrace::c;
using formats::AttrValue;

struct TFE_Op {
  TFE_Context* context;
  const Signature* signature;
  std::string device;
  /// TensorFlow lets one setter change an op that is const.
  mutable formats::Attrs attrs;
  std::vector<Operand> operands;
  std::vector<TF_Tensor> inputs;
};

namespace {

// As in TensorFlow, the first value that an attribute is given stays.
void set(const TFE_Op* op, const char* name, const AttrValue& value) {
  op->attrs.try_emplace(name, value);
}

void add_operand(TFE_Op* op, TFE_TensorHandle* const* handles, int count, bool is_list) {
  for (int i = 0; i < count; ++i) require(handles[i] != nullptr, "the handle of an input is null");
  Operand& operand = op->operands.emplace_back(Operand{.is_list = is_list});
  for (int i = 0; i < count; ++i) {
    op->inputs.push_back(handles[i]->tensor);
    operand.types.push_back({static_cast<int>(handles[i]->tensor.type)});
  }
  infer_attrs(*op->signature, op->operands, op->attrs);
}

formats::FunctionRef reference_to(const TFE_Op* function) {
  return {function->signature->name, std::make_shared<const formats::Attrs>(function->attrs)};
}

std::vector<TF_Tensor> execute(const TFE_Op& op, int room) {
  const Signature& signature = *op.signature;
  formats::NodeDef def{.op = signature.name, .attrs = op.attrs};
  Types given;
  for (const Operand& operand : op.operands)
    given.insert(given.end(), operand.types.begin(), operand.types.end());
  Types result_types;
  try {
    check_device(op.device.c_str());
    for (const Attribute& attr : signature.attrs) {
      if (!attr.default_value && !def.attrs.contains(attr.name))
        fail(ErrorCode::NotFound, "the attribute {} is missing", in_quotes(attr.name));
    }
    complete_attrs(signature, def.attrs);
    check_attr_values(signature, def.attrs);
    check_input_types(given, types_of(signature.inputs, def.attrs));
    result_types = types_of(signature.outputs, def.attrs);
    require(std::ssize(result_types) <= room, "it has {} results, but there is room for {}",
            result_types.size(), room);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", printable(signature.name), error.what());
  }
  std::vector<Tensor> inputs;
  inputs.reserve(op.inputs.size());
  for (const TF_Tensor& input : op.inputs) inputs.push_back(from_c(input));
  std::vector<Tensor> outputs(result_types.size());
  op.context->prepare(std::move(def), given, outputs.size()).run(inputs, outputs);
  std::vector<TF_Tensor> results;
  results.reserve(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) results.push_back(to_c(outputs[k], result_types[k]));
  return results;
}

TF_AttrType kind_in(const Signature& signature, const char* name, unsigned char* is_list) {
  const Attribute* attr = signature.find_attr(name);
  if (attr == nullptr) fail("{} has no attribute {}", printable(signature.name), in_quotes(name));
  *is_list = attr->is_list;
  return attr->kind;
}

}  // namespace

TFE_Op* TFE_NewOp(TFE_Context* context, const char* op_type, TF_Status* status) {
  return guarded(
      status, [&] { return new TFE_Op{context, &context->signature_of(op_type)}; }, nullptr);
}

void TFE_OpReset(TFE_Op* op, const char* op_type, const char* device, TF_Status* status) {
  guarded(status, [&] {
    require(op != nullptr, "the op is null");
    *op = {op->context, &op->context->signature_of(op_type), device == nullptr ? "" : device};
  });
}

void TFE_DeleteOp(TFE_Op* op) { delete op; }

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status) {
  guarded(status, [&] {
    std::vector<TF_Tensor> tensors = execute(*op, *count);
    op->operands.clear();
    op->inputs.clear();
    *count = 0;
    for (TF_Tensor& tensor : tensors) results[(*count)++] = new TFE_TensorHandle{std::move(tensor)};
  });
}

void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  guarded(status, [&] { add_operand(op, &input, 1, false); });
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status) {
  guarded(status, [&] { add_operand(op, inputs, count, true); });
}

void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status) {
  guarded(status, [&] { op->device = device == nullptr ? "" : device; });
}

void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) {
  set(op, name, bools_attr(&value, 1, false));
}

void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count) {
  set(op, name, bools_attr(values, count, true));
}

void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) {
  set(op, name, ints_attr(&value, 1, false));
}

void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count) {
  set(op, name, ints_attr(values, count, true));
}

void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) {
  set(op, name, floats_attr(&value, 1, false));
}

void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count) {
  set(op, name, floats_attr(values, count, true));
}

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length) {
  set(op, name, strings_attr(&value, &length, 1, false));
}

void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values,
                             const size_t* lengths, int count) {
  set(op, name, strings_attr(values, lengths, count, true));
}

void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  set(op, name, types_attr(&value, 1, false));
}

void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count) {
  set(op, name, types_attr(values, count, true));
}

void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int num_dims,
                        TF_Status* status) {
  guarded(status, [&] { set(op, name, shapes_attr(&dims, &num_dims, 1, false)); });
}

void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* num_dims,
                            int count, TF_Status* status) {
  guarded(status, [&] { set(op, name, shapes_attr(dims, num_dims, count, true)); });
}

void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status) {
  guarded(status, [&] { set(op, name, tensors_attr(&value, 1, false)); });
}

void TFE_OpSetAttrFunction(TFE_Op* op, const char* name, const TFE_Op* value) {
  set(op, name, {.functions = {reference_to(value)}});
}

void TFE_OpSetAttrFunctionList(TFE_Op* op, const char* name, const TFE_Op** values, int count) {
  AttrValue list{.is_list = true};
  for (int i = 0; i < count; ++i) list.functions.push_back(reference_to(values[i]));
  set(op, name, list);
}

void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name, const char* function, size_t length) {
  set(op, name, {.functions = {{std::string(function, length)}}});
}

void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name, const void* proto, size_t length,
                             TF_Status* status) {
  guarded(status, [&] { set(op, name, parse_attr(bytes_at(proto, length))); });
}

const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status) {
  return guarded(status, [&] { return op->signature->name.c_str(); }, nullptr);
}

const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status) {
  return guarded(status, [&] { return op->device.c_str(); }, nullptr);
}

TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status) {
  return guarded(status, [&] { return op->context; }, nullptr);
}

int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status) {
  return guarded(status, [&] { return static_cast<int>(op->inputs.size()); }, -1);
}

int TFE_OpGetInputLength(TFE_Op* op, const char* name, TF_Status* status) {
  return guarded(status, [&] { return length_of(op->signature->inputs, name, op->attrs); }, -1);
}

int TFE_OpGetOutputLength(TFE_Op* op, const char* name, TF_Status* status) {
  return guarded(status, [&] { return length_of(op->signature->outputs, name, op->attrs); }, -1);
}

TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* is_list,
                              TF_Status* status) {
  return guarded(status, [&] { return kind_in(*op->signature, name, is_list); }, TF_ATTR_INT);
}

TF_AttrType TFE_OpNameGetAttrType(TFE_Context* context, const char* op_type, const char* name,
                                  unsigned char* is_list, TF_Status* status) {
  return guarded(
      status, [&] { return kind_in(context->signature_of(op_type), name, is_list); }, TF_ATTR_INT);
}
