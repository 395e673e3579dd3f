#include "c/eager/context.h"

#include "base/shape.h"
#include "base/text.h"

using namespace headrace;
using namespace headrace::c;

namespace {

// Whether each call of the op makes a new variable or table.
bool makes_new_resource(const formats::NodeDef& def) {
  constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  const auto name = def.attrs.find("shared_name");
  return def.op.starts_with("Anonymous") ||
         (name != def.attrs.end() && name->second.strings == std::vector{std::string(kAnonymous)});
}

const TF_Tensor& tensor_in(const TFE_TensorHandle* handle) {
  require(handle != nullptr, "the handle is null");
  return handle->tensor;
}

}  // namespace

void headrace::c::check_device(const char* device) {
  const std::string name = lower_case(device == nullptr ? "" : device);
  if (name.empty() || name.ends_with("cpu:0") || name.ends_with("cpu") || name.ends_with("cpu:*"))
    return;
  fail("there is no device {}; the only one is {}", in_quotes(device), kDeviceName);
}

TFE_Context::TFE_Context(const TFE_ContextOptions& options)
    : policy_(options.policy), session_({.threads = options.config.threads}) {}

void TFE_Context::add(const FunctionPtr& function) {
  const std::lock_guard lock(mutex_);
  const size_t known = library_.functions().size();
  Library extended = library_;
  extended.add(function);
  formats::Writer graph_def;
  extended.write(graph_def, known);
  parsed("FunctionDef", [&] { session_.extend(graph_def.str()); });
  library_ = std::move(extended);
}

bool TFE_Context::has_function(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return library_.find(name) != nullptr && find_signature(name) == nullptr;
}

const Signature& TFE_Context::signature_of(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return library_.at(name);
}

Session::Callable TFE_Context::prepare(formats::NodeDef def, const Types& inputs,
                                       size_t num_outputs) {
  std::string key = formats::serialize(def);
  const std::lock_guard lock(mutex_);
  if (const auto found = specs_.find(key); found != specs_.end())
    return session_.prepare(found->second);

  def.name = fmt::format("{}_{}", def.op, num_nodes_++);
  formats::GraphDef graph{.producer = kNewestProducer};
  for (const formats::DataType type : inputs) {
    def.inputs.push_back(fmt::format("{}/input_{}", def.name, def.inputs.size()));
    graph.nodes.push_back(
        {.name = def.inputs.back(), .op = "Placeholder", .attrs = {{"dtype", {.types = {type}}}}});
  }
  RunSpec spec{.feeds = def.inputs, .targets = {def.name}};
  for (size_t k = 0; k < num_outputs; ++k)
    spec.fetches.push_back(fmt::format("{}:{}", def.name, k));
  const bool is_reusable = !makes_new_resource(def);
  graph.nodes.push_back(std::move(def));
  session_.extend(formats::serialize(graph));
  if (is_reusable) specs_.emplace(std::move(key), spec);
  return session_.prepare(spec);
}

TFE_ContextOptions* TFE_NewContextOptions() { return new TFE_ContextOptions; }
void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }
void TFE_ContextOptionsSetAsync(TFE_ContextOptions* /*options*/, unsigned char /*yes*/) {}

void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* proto, size_t length,
                                 TF_Status* status) {
  guarded(status, [&] { options->config = parse_config(bytes_at(proto, length)); });
}

void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions* options,
                                                TFE_ContextDevicePlacementPolicy policy) {
  options->policy = policy;
}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status) {
  const auto start = [&] {
    return new TFE_Context(options == nullptr ? TFE_ContextOptions() : *options);
  };
  return guarded(status, start, nullptr);
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }
void TFE_ContextClearCaches(TFE_Context* context) { context->session().reset_random(); }

TF_DeviceList* TFE_ContextListDevices(TFE_Context* /*context*/, TF_Status* status) {
  return guarded(status, new_device_list, nullptr);
}

TFE_ContextDevicePlacementPolicy TFE_ContextGetDevicePlacementPolicy(TFE_Context* context) {
  return context->policy();
}

void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function, TF_Status* status) {
  guarded(status, [&] { context->add(function->function); });
}

void TFE_ContextAddFunctionDef(TFE_Context* context, const char* proto, size_t length,
                               TF_Status* status) {
  guarded(status, [&] { context->add(std::make_shared<Function>(bytes_at(proto, length))); });
}

unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name) {
  return context->has_function(name);
}

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status) {
  const auto share = [&] {
    require(tensor != nullptr, "the tensor is null");
    return new TFE_TensorHandle{*tensor};
  };
  return guarded(status, share, nullptr);
}

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status) {
  return guarded(status, [&] { return new TF_Tensor(tensor_in(handle)); }, nullptr);
}

TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status) {
  return guarded(status, [&] { return new TFE_TensorHandle{tensor_in(handle)}; }, nullptr);
}

TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* /*context*/,
                                               const char* device, TF_Status* status) {
  const auto share = [&] {
    check_device(device);
    return new TFE_TensorHandle{tensor_in(handle)};
  };
  return guarded(status, share, nullptr);
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) { delete handle; }
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) { return handle->tensor.type; }

int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return guarded(status, [&] { return static_cast<int>(tensor_in(handle).dims.size()); }, -1);
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status) {
  const auto extent = [&] {
    const Shape& dims = tensor_in(handle).dims;
    require(axis >= 0 && axis < std::ssize(dims), "a tensor of shape {} has no axis {}", dims,
            axis);
    return dims[axis];
  };
  return guarded(status, extent, -1);
}

int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status) {
  return guarded(status, [&] { return element_count(tensor_in(handle).dims); }, -1);
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return guarded(status, [&] { return tensor_in(handle), kDeviceName; }, nullptr);
}

const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}
