#include "tensorflow.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "arrays.h"
#include "module.h"
#include "string_api.h"
#include "string_tensors.h"

namespace headrace::python {
namespace {

/// TensorFlow's kernels abort on a buffer with less.
constexpr uintptr_t kTensorFlowAlignment = 64;

// Values of TensorFlow's DataType.
constexpr int kString = 7;
constexpr int kResource = 20;
constexpr int kVariant = 21;

/// Never released: they are needed for as long as the interpreter runs.
struct Connection {
  nb::handle eager_type;
  nb::handle datatype_enum;
  nb::handle to_dlpack;
  nb::handle from_dlpack;
  nb::handle from_strings;
  nb::handle execute;
  nb::handle context;
  nb::handle thread_executor;
  nb::handle wait_for_executor;
  nb::handle delete_executor;
};
Connection connection;

/// DLPack's DLManagedTensor.
struct Managed {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Managed*) = nullptr;
};
constexpr int32_t kCpuDevice = 1;

struct PlainType {
  int datatype;
  nb::dlpack::dtype_code code;
};
using Code = nb::dlpack::dtype_code;
/// In the order of DType.
constexpr std::array<PlainType, 15> kPlainTypes = {{
    {10, Code::Bool},
    {6, Code::Int},
    {5, Code::Int},
    {3, Code::Int},
    {9, Code::Int},
    {4, Code::UInt},
    {17, Code::UInt},
    {22, Code::UInt},
    {23, Code::UInt},
    {19, Code::Float},
    {14, Code::Bfloat},
    {1, Code::Float},
    {2, Code::Float},
    {8, Code::Complex},
    {18, Code::Complex},
}};

/// TensorFlow's numbers for qint8, quint8, qint32, qint16 and quint16, and what each is stored as.
constexpr std::array<std::pair<int, DType>, 5> kQuantizedTypes = {
    {{11, DType::I8}, {12, DType::U8}, {13, DType::I32}, {15, DType::I16}, {16, DType::U16}}};

Tensor import_plain(nb::handle eager, DType dtype) {
  const nb::object capsule = connection.to_dlpack(eager);
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  const nb::dlpack::dltensor& view = managed->tensor;
  if (view.device.device_type != kCpuDevice) {
    throw Error(ErrorCode::Unimplemented, "a tensor is on a device other than the CPU");
  }
  PyCapsule_SetName(capsule.ptr(), "used_dltensor");
  std::shared_ptr<Managed> owner(managed, [](Managed* held) { held->deleter(held); });
  return Tensor::borrow(dtype, Shape(view.shape, view.shape + view.ndim), view.data,
                        std::move(owner));
}

nb::object export_plain(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    Shape shape;
    Managed managed;
  };
  auto* held = new Export{tensor, tensor.shape(), {}};
  const auto code = static_cast<uint8_t>(kPlainTypes.at(static_cast<size_t>(tensor.dtype())).code);
  held->managed = {.tensor = {.data = tensor.raw(),
                              .device = {kCpuDevice, 0},
                              .ndim = tensor.rank(),
                              .dtype = {code, static_cast<uint8_t>(8 * size_of(tensor.dtype())), 1},
                              .shape = held->shape.data()},
                   .context = held,
                   .deleter = [](Managed* self) { delete static_cast<Export*>(self->context); }};
  const nb::object capsule = checked(PyCapsule_New(&held->managed, "dltensor", [](PyObject* self) {
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, "dltensor"));
    unused->deleter(unused);
  }));
  return connection.from_dlpack(capsule, connection.context);
}

void connect(nb::handle eager_type, nb::handle runtime, nb::handle from_strings, nb::handle context,
             const char* library) {
  connect_strings(library, context);
  const auto kept = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name).release();
  };
  connection = {.eager_type = eager_type.inc_ref(),
                .datatype_enum = kept(eager_type, "_datatype_enum"),
                .to_dlpack = kept(runtime, "TFE_ToDlpackCapsule"),
                .from_dlpack = kept(runtime, "TFE_FromDlpackCapsule"),
                .from_strings = from_strings.inc_ref(),
                .execute = kept(runtime, "TFE_Py_Execute"),
                .context = context.inc_ref(),
                .thread_executor = kept(runtime, "TFE_ContextGetExecutorForThread"),
                .wait_for_executor = kept(runtime, "TFE_ExecutorWaitForAllPendingNodes"),
                .delete_executor = kept(runtime, "TFE_DeleteExecutor")};
}

}  // namespace

bool is_eager_tensor(nb::handle value) { return value.type().is(connection.eager_type); }

bool holds_strings(nb::handle eager) {
  return nb::cast<int>(connection.datatype_enum(eager)) == kString;
}

DType plain_dtype(int datatype) {
  const auto* found = std::ranges::find(kPlainTypes, datatype, &PlainType::datatype);
  if (found != kPlainTypes.end()) return static_cast<DType>(found - kPlainTypes.begin());
  const nb::object dtype = nb::module_::import_("tensorflow").attr("as_dtype")(datatype);
  throw Error(ErrorCode::Unimplemented,
              std::string("headrace has no tensors of ") + nb::str(dtype.attr("name")).c_str());
}

int datatype_of(DType dtype) { return kPlainTypes.at(static_cast<size_t>(dtype)).datatype; }

bool same_buffer(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() && a.raw() == b.raw() && a.dtype() == b.dtype() &&
         a.shape() == b.shape();
}

Tensor from_tensorflow(nb::handle eager) {
  const int datatype = nb::cast<int>(connection.datatype_enum(eager));
  if (datatype == kString) {
    if (std::optional<Tensor> strings = strings_from_tensorflow(eager)) return *std::move(strings);
    return from_numpy(eager.attr("numpy")(), DType::String, "").tensor;
  }
  if (datatype == kResource || datatype == kVariant) {
    return Fallback::wrap(datatype == kResource ? DType::Resource : DType::Variant,
                          share(nb::borrow(eager)));
  }
  for (const auto& [quantized, stored] : kQuantizedTypes) {
    if (datatype != quantized) continue;
    const nb::object attributes = nb::make_tuple("T", datatype, "type", datatype_of(stored));
    return from_tensorflow(execute(nb::str("Bitcast"), list_of({eager}), attributes, 1)[0]);
  }
  return import_plain(eager, plain_dtype(datatype));
}

nb::object to_tensorflow(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) {
    if (std::optional<nb::object> eager = strings_to_tensorflow(tensor)) return *std::move(eager);
    return connection.from_strings(to_numpy(tensor));
  }
  if (!is_plain(tensor.dtype())) return *static_cast<nb::object*>(Fallback::unwrap(tensor).get());
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.raw()) % kTensorFlowAlignment == 0;
  return export_plain(aligned && tensor.owner() ? tensor : tensor.clone());
}

nb::object execute(nb::handle op, nb::handle inputs, nb::handle attributes, size_t results) {
  return connection.execute(connection.context, "", op, inputs, attributes, results);
}

nb::object read_variables(const nb::list& handles, nb::handle attributes) {
  try {
    return execute(nb::str("_ReadVariablesOp"), handles, attributes, handles.size());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  // One op cannot read on several devices. Any other failure will show again.
  const nb::object datatypes = attributes[3];
  nb::list values;
  for (size_t i = 0; i < handles.size(); ++i) {
    values.append(execute(nb::str("ReadVariableOp"), list_of({nb::object(handles[i])}),
                          nb::make_tuple("dtype", datatypes[i]), 1)[0]);
  }
  return values;
}

void wait_for_pending_ops() {
  const nb::object executor = connection.thread_executor(connection.context);
  try {
    connection.wait_for_executor(executor);
  } catch (...) {
    connection.delete_executor(executor);
    throw;
  }
  connection.delete_executor(executor);
}

void bind_tensorflow(nb::module_& module) {
  using namespace nb::literals;
  module.def("connect_tensorflow", &connect, "eager_type"_a, "runtime"_a, "from_strings"_a,
             "context"_a, "library"_a);
}

}  // namespace headrace::python
