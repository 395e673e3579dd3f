#include "string_api.h"

#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "platform/shared_library.h"
#include "runtime/pool.h"

namespace headrace::python {
namespace {

constexpr int kStringDatatype = 7;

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
  void (*copy_string)(TheirString*, const char*, size_t);
  void (*free_string)(TheirString*);
};
Api api;
/// Null unless every function has been found.
void* eager_context = nullptr;

using Owned = std::unique_ptr<void, void (*)(void*)>;

Owned new_status() { return {api.new_status(), api.delete_status}; }

/// Whether this TensorFlow lays out its strings as `TheirString` expects.
bool is_layout_known() {
  for (size_t size = 0; size < 2 * TheirString::kMostInline; ++size) {
    const std::string text(size, 'x');
    TheirString theirs;
    api.copy_string(&theirs, text.data(), size);
    const bool is_read =
        theirs.is_inline() == (size <= TheirString::kMostInline) && theirs.text() == text;
    api.free_string(&theirs);
    if (!is_read) return false;
  }
  return true;
}

}  // namespace

void connect_strings(const char* library, nb::handle context) {
  const auto loaded = platform::SharedLibrary::if_loaded(library);
  const auto find = [loaded]<class T>(T& symbol, const char* name) {
    symbol = loaded.find<T>(name);
    return symbol != nullptr;
  };
  const bool has_all =
      find(api.eager_handle, "_Z18EagerTensor_HandlePK7_object") &&
      find(api.eager_tensor, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb") &&
      find(api.resolve, "TFE_TensorHandleResolve") &&
      find(api.new_handle, "TFE_NewTensorHandleFromTensor") &&
      find(api.new_status, "TF_NewStatus") && find(api.delete_status, "TF_DeleteStatus") &&
      find(api.borrow_tensor, "TF_NewTensor") && find(api.delete_tensor, "TF_DeleteTensor") &&
      find(api.rank, "TF_NumDims") && find(api.extent, "TF_Dim") &&
      find(api.bytes, "TF_TensorByteSize") && find(api.data, "TF_TensorData") &&
      find(api.string_data, "TF_StringGetDataPointer") &&
      find(api.string_size, "TF_StringGetSize") && find(api.copy_string, "TF_StringCopy") &&
      find(api.free_string, "TF_StringDealloc");
  if (has_all && is_layout_known() && PyCapsule_IsValid(context.ptr(), nullptr) != 0)
    eager_context = PyCapsule_GetPointer(context.ptr(), nullptr);
}

bool has_string_api() { return eager_context != nullptr; }

std::string_view TheirString::text_elsewhere() const {
  return {api.string_data(this), api.string_size(this)};
}

void TheirString::construct_long(std::string_view text) {
  *this = {};
  if (!text.empty()) api.copy_string(this, text.data(), text.size());
}

void TheirString::free_elsewhere() { api.free_string(this); }

std::optional<TheirStrings> read_strings(nb::handle eager) {
  if (!has_string_api()) return std::nullopt;
  void* handle = api.eager_handle(eager.ptr());
  // If execution is asynchronous, this waits for an op, which may need the GIL.
  void* tensor = without_gil([&] { return api.resolve(handle, new_status().get()); });
  if (tensor == nullptr) return std::nullopt;
  TheirStrings strings{Shape(api.rank(tensor)), {}, {tensor, api.delete_tensor}};
  for (int axis = 0; axis < std::ssize(strings.shape); ++axis)
    strings.shape[axis] = api.extent(tensor, axis);
  const size_t count = element_count(strings.shape);
  if (api.bytes(tensor) < count * sizeof(TheirString)) return std::nullopt;
  if (count > 0) strings.elements = {api.data(tensor), count};
  return strings;
}

std::optional<nb::object> lend_strings(TheirStrings strings) {
  if (!has_string_api() || strings.elements.empty()) return std::nullopt;
  using Owner = std::shared_ptr<void>;
  const auto release = [](void*, size_t, void* owner) { delete static_cast<Owner*>(owner); };
  const Owned theirs(api.borrow_tensor(kStringDatatype, strings.shape.data(),
                                       static_cast<int>(strings.shape.size()),
                                       strings.elements.data(), strings.elements.size_bytes(),
                                       release, new Owner(std::move(strings.owner))),
                     api.delete_tensor);
  void* handle = theirs ? api.new_handle(eager_context, theirs.get(), new_status().get()) : nullptr;
  if (handle == nullptr) return std::nullopt;
  return checked(api.eager_tensor(handle, false));
}

TheirStrings make_strings(const Shape& shape,
                          const std::function<void(TheirString*, int64_t, int64_t)>& construct) {
  const int64_t count = element_count(shape);
  const std::shared_ptr<void> memory = allocate_recycled(count * sizeof(TheirString));
  const std::span elements(static_cast<TheirString*>(memory.get()), count);
  copy_in_ranges(count,
                 [&](int64_t begin, int64_t end) { construct(elements.data(), begin, end); });
  const auto destroy = [memory, elements](void*) {
    for (TheirString& text : elements) text.destroy();
  };
  return {shape, elements, {memory.get(), destroy}};
}

void copy_in_ranges(int64_t count, RangeFn copy) {
  constexpr int64_t kFewestShared = 1024;
  constexpr double kCyclesPerString = 15;
  if (count < kFewestShared) return copy(0, count);
  without_gil([&] { runtime::Team().parallel_for(count, kCyclesPerString, copy); });
}

}  // namespace headrace::python
