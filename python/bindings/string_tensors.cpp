#include "string_tensors.h"

#include <dlfcn.h>

#include <array>
#include <memory>
#include <new>
#include <string>

namespace headrace::python {
namespace {

constexpr int kStringDatatype = 7;
constexpr size_t kTensorFlowAlignment = 64;

/// The C API's TF_TString.
struct TheirString {
  std::array<uint64_t, 3> words;
};

/// Functions of TensorFlow's libraries.
struct Api {
  void* (*eager_handle)(const PyObject*);
  PyObject* (*eager_tensor)(void* handle, bool is_packed);
  void* (*resolve)(void* handle, void* status);
  void* (*new_handle)(void* context, void* tensor, void* status);
  void* (*new_status)();
  void (*delete_status)(void*);
  void* (*borrow_tensor)(int datatype, const int64_t* extents, int rank, void* data, size_t bytes,
                         void (*release)(void*, size_t, void*), void* owner);
  void (*delete_tensor)(void*);
  int (*rank)(const void*);
  int64_t (*extent)(const void*, int);
  size_t (*bytes)(const void*);
  TheirString* (*data)(const void*);
  const char* (*string_data)(const TheirString*);
  size_t (*string_size)(const TheirString*);
  void (*init_string)(TheirString*);
  void (*copy_string)(TheirString*, const char*, size_t);
  void (*free_string)(TheirString*);
};
Api api;
/// Null unless every function has been found.
void* eager_context = nullptr;

using Owned = std::unique_ptr<void, void (*)(void*)>;

Owned new_status() { return {api.new_status(), api.delete_status}; }

/// TensorFlow calls this on any thread.
void release_strings(void* data, size_t bytes, void* /*owner*/) {
  for (TheirString& text : std::span(static_cast<TheirString*>(data), bytes / sizeof(TheirString)))
    api.free_string(&text);
  operator delete(data, std::align_val_t{kTensorFlowAlignment});
}

}  // namespace

void connect_strings(const char* library, nb::handle context) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [loaded]<class T>(T& symbol, const char* name) {
    symbol = reinterpret_cast<T>(dlsym(loaded, name));
    return symbol != nullptr;
  };
  const bool has_all =
      loaded != nullptr && find(api.eager_handle, "_Z18EagerTensor_HandlePK7_object") &&
      find(api.eager_tensor, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb") &&
      find(api.resolve, "TFE_TensorHandleResolve") &&
      find(api.new_handle, "TFE_NewTensorHandleFromTensor") &&
      find(api.new_status, "TF_NewStatus") && find(api.delete_status, "TF_DeleteStatus") &&
      find(api.borrow_tensor, "TF_NewTensor") && find(api.delete_tensor, "TF_DeleteTensor") &&
      find(api.rank, "TF_NumDims") && find(api.extent, "TF_Dim") &&
      find(api.bytes, "TF_TensorByteSize") && find(api.data, "TF_TensorData") &&
      find(api.string_data, "TF_StringGetDataPointer") &&
      find(api.string_size, "TF_StringGetSize") && find(api.init_string, "TF_StringInit") &&
      find(api.copy_string, "TF_StringCopy") && find(api.free_string, "TF_StringDealloc");
  if (has_all && PyCapsule_IsValid(context.ptr(), nullptr) != 0)
    eager_context = PyCapsule_GetPointer(context.ptr(), nullptr);
}

std::optional<Tensor> strings_from_tensorflow(nb::handle eager) {
  if (eager_context == nullptr) return std::nullopt;
  void* handle = api.eager_handle(eager.ptr());
  // If execution is asynchronous, this waits for an op, which may need the GIL.
  const Owned theirs(without_gil([&] { return api.resolve(handle, new_status().get()); }),
                     api.delete_tensor);
  if (!theirs) return std::nullopt;
  Shape shape(api.rank(theirs.get()));
  for (int axis = 0; axis < std::ssize(shape); ++axis) shape[axis] = api.extent(theirs.get(), axis);
  Tensor ours = Tensor::empty(DType::String, std::move(shape));
  if (api.bytes(theirs.get()) < ours.size() * sizeof(TheirString)) return std::nullopt;
  const TheirString* next = ours.size() > 0 ? api.data(theirs.get()) : nullptr;
  for (std::string& text : ours.values<std::string>()) {
    text.append(api.string_data(next), api.string_size(next));
    ++next;
  }
  return ours;
}

std::optional<nb::object> strings_to_tensorflow(const Tensor& strings) {
  if (eager_context == nullptr || strings.size() == 0) return std::nullopt;
  const size_t bytes = strings.size() * sizeof(TheirString);
  auto* first =
      static_cast<TheirString*>(operator new(bytes, std::align_val_t{kTensorFlowAlignment}));
  TheirString* next = first;
  for (const std::string& text : strings.values<std::string>()) {
    api.init_string(next);
    if (!text.empty()) api.copy_string(next, text.data(), text.size());
    ++next;
  }
  const Owned theirs(api.borrow_tensor(kStringDatatype, strings.shape().data(), strings.rank(),
                                       first, bytes, release_strings, nullptr),
                     api.delete_tensor);
  void* handle = theirs ? api.new_handle(eager_context, theirs.get(), new_status().get()) : nullptr;
  if (handle == nullptr) return std::nullopt;
  return checked(api.eager_tensor(handle, false));
}

}  // namespace headrace::python
