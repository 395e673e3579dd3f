#include "string_tensors.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>

#include "base/memory.h"
#include "runtime/pool.h"

namespace headrace::python {
namespace {

constexpr int kStringDatatype = 7;

/// The C API's TF_TString, whose header defines this layout. A short string lies in the struct
/// itself, after a byte with its size, and owns no memory. All zeros are an empty one.
struct TheirString {
  static constexpr size_t kMostInline = 22;
  static constexpr int kKindBits = 2;

  bool is_inline() const { return head % (1 << kKindBits) == 0; }
  std::string_view inline_text() const { return {text.data(), size_t{head} >> kKindBits}; }

  alignas(uint64_t) uint8_t head;
  std::array<char, kMostInline + 1> text;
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
  void (*copy_string)(TheirString*, const char*, size_t);
  void (*free_string)(TheirString*);
};
Api api;
/// Null unless every function has been found.
void* eager_context = nullptr;

using Owned = std::unique_ptr<void, void (*)(void*)>;

Owned new_status() { return {api.new_status(), api.delete_status}; }

std::string_view read(const TheirString& theirs) {
  if (theirs.is_inline()) return theirs.inline_text();
  return {api.string_data(&theirs), api.string_size(&theirs)};
}

/// `theirs` must be an empty string.
void write(TheirString& theirs, const std::string& text) {
  // A copy of a fixed size is no call. It takes the closing zero along.
  constexpr size_t kUsual = 16;
  if (text.size() > TheirString::kMostInline)
    return api.copy_string(&theirs, text.data(), text.size());
  theirs.head = static_cast<uint8_t>(text.size() << TheirString::kKindBits);
  if (text.size() < kUsual && text.capacity() + 1 >= kUsual) {
    std::memcpy(theirs.text.data(), text.data(), kUsual);
  } else {
    std::memcpy(theirs.text.data(), text.data(), text.size());
  }
}

/// Whether this TensorFlow and the two functions above understand one another.
bool is_layout_known() {
  for (size_t size = 0; size < 2 * TheirString::kMostInline; ++size) {
    const std::string text(size, 'x');
    TheirString by_them{};
    api.copy_string(&by_them, text.data(), size);
    const bool is_read =
        by_them.is_inline() == (size <= TheirString::kMostInline) && read(by_them) == text;
    api.free_string(&by_them);
    if (!is_read) return false;
  }
  return true;
}

/// The strings of a tensor that TensorFlow borrows. It releases them on any thread.
class LentStrings {
 public:
  explicit LentStrings(int64_t count)
      : memory_(allocate_recycled(count * sizeof(TheirString))),
        strings_(static_cast<TheirString*>(memory_.get()), count) {}
  LentStrings(const LentStrings&) = delete;
  LentStrings& operator=(const LentStrings&) = delete;
  ~LentStrings() {
    for (TheirString& text : strings_) {
      if (!text.is_inline()) api.free_string(&text);
    }
  }

  /// Each must be set before this is destroyed.
  std::span<TheirString> strings() const { return strings_; }

 private:
  std::shared_ptr<void> memory_;
  std::span<TheirString> strings_;
};

/// Calls `copy(i)` for each of `count` strings: if they are many, on all threads and without the
/// GIL.
template <class Copy>
void copy_each(int64_t count, const Copy& copy) {
  constexpr int64_t kFewestShared = 1024;
  constexpr double kCyclesPerString = 15;
  const auto copy_some = [copy](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) copy(i);
  };
  if (count < kFewestShared) return copy_some(0, count);
  without_gil([&] { runtime::Team().parallel_for(count, kCyclesPerString, copy_some); });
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
      find(api.string_size, "TF_StringGetSize") && find(api.copy_string, "TF_StringCopy") &&
      find(api.free_string, "TF_StringDealloc");
  if (has_all && is_layout_known() && PyCapsule_IsValid(context.ptr(), nullptr) != 0)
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
  if (ours.size() == 0) return ours;
  copy_each(ours.size(), [from = api.data(theirs.get()), to = ours.data<std::string>()](int64_t i) {
    const std::string_view text = read(from[i]);
    if (!text.empty()) to[i].append(text);
  });
  return ours;
}

std::optional<nb::object> strings_to_tensorflow(const Tensor& strings) {
  if (eager_context == nullptr || strings.size() == 0) return std::nullopt;
  auto lent = std::make_unique<LentStrings>(strings.size());
  const std::span<TheirString> elements = lent->strings();
  try {
    copy_each(strings.size(), [from = strings.data<std::string>(), elements](int64_t i) {
      write(elements[i] = {}, from[i]);
    });
  } catch (...) {
    std::ranges::fill(elements, TheirString{});
    throw;
  }
  const auto release = [](void*, size_t, void* owner) { delete static_cast<LentStrings*>(owner); };
  const Owned theirs(
      api.borrow_tensor(kStringDatatype, strings.shape().data(), strings.rank(), elements.data(),
                        elements.size_bytes(), release, lent.release()),
      api.delete_tensor);
  void* handle = theirs ? api.new_handle(eager_context, theirs.get(), new_status().get()) : nullptr;
  if (handle == nullptr) return std::nullopt;
  return checked(api.eager_tensor(handle, false));
}

}  // namespace headrace::python
