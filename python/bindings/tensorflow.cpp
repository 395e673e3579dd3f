#include "tensorflow.h"

#include <nanobind/ndarray.h>

#include <array>

#include "arrays.h"
#include "module.h"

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

DType plain_dtype(int datatype, nb::handle eager) {
  for (size_t i = 0; i < kPlainTypes.size(); ++i) {
    if (kPlainTypes[i].datatype == datatype) return static_cast<DType>(i);
  }
  throw Error(ErrorCode::Unimplemented, std::string("headrace has no tensors of ") +
                                            nb::str(eager.attr("dtype").attr("name")).c_str());
}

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

void connect(nb::handle eager_type, nb::handle to_dlpack, nb::handle from_dlpack,
             nb::handle from_strings, nb::handle execute, nb::handle context) {
  connection = {.eager_type = eager_type.inc_ref(),
                .datatype_enum = nb::object(eager_type.attr("_datatype_enum")).release(),
                .to_dlpack = to_dlpack.inc_ref(),
                .from_dlpack = from_dlpack.inc_ref(),
                .from_strings = from_strings.inc_ref(),
                .execute = execute.inc_ref(),
                .context = context.inc_ref()};
}

}  // namespace

bool is_eager_tensor(nb::handle value) { return value.type().is(connection.eager_type); }

Tensor from_tensorflow(nb::handle eager) {
  const int datatype = nb::cast<int>(connection.datatype_enum(eager));
  if (datatype == kString) return from_numpy(eager.attr("numpy")(), DType::String, "").tensor;
  if (datatype == kResource || datatype == kVariant) {
    return Fallback::wrap(datatype == kResource ? DType::Resource : DType::Variant,
                          share(nb::borrow(eager)));
  }
  return import_plain(eager, plain_dtype(datatype, eager));
}

nb::object to_tensorflow(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return connection.from_strings(to_numpy(tensor));
  if (!is_plain(tensor.dtype())) return *static_cast<nb::object*>(Fallback::unwrap(tensor).get());
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.raw()) % kTensorFlowAlignment == 0;
  return export_plain(aligned && tensor.owner() ? tensor : tensor.clone());
}

nb::object execute(nb::handle op, nb::handle inputs, nb::handle attributes, size_t results) {
  return connection.execute(connection.context, "", op, inputs, attributes, results);
}

void bind_tensorflow(nb::module_& module) {
  using namespace nb::literals;
  module.def("connect_tensorflow", &connect, "eager_type"_a, "to_dlpack"_a, "from_dlpack"_a,
             "from_strings"_a, "execute"_a, "context"_a);
}

}  // namespace headrace::python
