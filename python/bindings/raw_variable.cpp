#include "raw_variable.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <string>

#include "platform/shared_library.h"
#include "tensorflow.h"

namespace headrace::python {
namespace {

// Offsets in bytes, from the headers in TensorFlow's wheel.
constexpr size_t kResourceInHandle = 192;
constexpr size_t kIsInitializedInVariable = 24;
constexpr size_t kCopyOnReadInVariable = 25;
constexpr size_t kMutexInVariable = 32;
constexpr size_t kTensorInVariable = 40;
constexpr size_t kBufferInTensor = 24;
constexpr size_t kTensorBytes = 32;
constexpr size_t kCountInBuffer = 8;
constexpr size_t kDataInBuffer = 16;
constexpr size_t kTensorInInterface = 8;
/// From the symbol of a class's virtual table to where its objects point.
constexpr size_t kVirtualTableHeader = 16;

/// Abseil's release is part of the names of its symbols.
constexpr std::array kAbseilReleases = {"20230802", "20250127", "20250512", "20250814"};

/// The C API's TF_Tensor.
struct TheirTensor {
  std::byte* interface;
};

/// Functions of TensorFlow's libraries.
struct Api {
  void* (*eager_handle)(const PyObject*);
  std::byte* (*handle_data)(void*, void* status);
  void* (*new_status)();
  void (*delete_status)(void*);
  TheirTensor* (*share_tensor)(const void* tensor, void* status);
  TheirTensor* (*allocate_tensor)(int datatype, const int64_t* extents, int rank, size_t bytes);
  TheirTensor* (*borrow_tensor)(int datatype, const int64_t* extents, int rank, void* data,
                                size_t bytes, void (*release)(void*, size_t, void*), void* owner);
  void (*delete_tensor)(TheirTensor*);
  int (*datatype)(const TheirTensor*);
  int (*rank)(const TheirTensor*);
  int64_t (*extent)(const TheirTensor*, int);
  void* (*data)(const TheirTensor*);
  bool (*is_unshared)(const void* tensor);
  void (*lock)(void*);
  bool (*try_lock)(void*);
  void (*unlock)(void*);
  std::byte* variable_table;
};
Api api;
bool layout_is_known = false;
/// What a mutex holds while it is locked and nobody waits.
intptr_t locked_alone = 0;

bool find_api(platform::SharedLibrary library, const std::string& release) {
  const auto find = [library]<class T>(T& symbol, const std::string& name) {
    symbol = library.find<T>(name.c_str());
    return symbol != nullptr;
  };
  const std::string abseil = "N4absl12lts_" + release;
  return find(api.eager_handle, "_Z18EagerTensor_HandlePK7_object") &&
         find(api.handle_data, "TFE_TensorHandleDevicePointer") &&
         find(api.new_status, "TF_NewStatus") && find(api.delete_status, "TF_DeleteStatus") &&
         find(api.share_tensor,
              "_ZN10tensorflow19TF_TensorFromTensorERKNS_6TensorEP" + abseil + "6StatusE") &&
         find(api.allocate_tensor, "TF_AllocateTensor") &&
         find(api.borrow_tensor, "TF_NewTensor") && find(api.delete_tensor, "TF_DeleteTensor") &&
         find(api.datatype, "TF_TensorType") && find(api.rank, "TF_NumDims") &&
         find(api.extent, "TF_Dim") && find(api.data, "TF_TensorData") &&
         find(api.is_unshared, "_ZNK10tensorflow6Tensor13RefCountIsOneEv") &&
         find(api.lock, "_Z" + abseil + "5Mutex4LockEv") &&
         find(api.try_lock, "_Z" + abseil + "5Mutex7TryLockEv") &&
         find(api.unlock, "_Z" + abseil + "5Mutex6UnlockEv") &&
         find(api.variable_table, "_ZTVN10tensorflow3VarE");
}

template <class T>
std::atomic<T>& member(std::byte* object, size_t offset) {
  return *reinterpret_cast<std::atomic<T>*>(object + offset);
}

/// The pointer at an offset, or null where there is no memory. The kernel does the reading, so a
/// wrong guess about a layout cannot crash the process.
std::byte* guessed_pointer(const std::byte* object, size_t offset) {
  std::array<int, 2> ends{};
  if (object == nullptr || pipe(ends.data()) != 0) return nullptr;
  std::byte* pointer = nullptr;
  constexpr ssize_t kBytes = sizeof(void*);
  const bool is_read = ::write(ends[1], object + offset, kBytes) == kBytes &&
                       ::read(ends[0], static_cast<void*>(&pointer), kBytes) == kBytes;
  for (const int end : ends) close(end);
  return is_read ? pointer : nullptr;
}

auto new_status() {
  return std::unique_ptr<void, void (*)(void*)>(api.new_status(), api.delete_status);
}

std::byte* resource_handle_in(nb::handle eager) {
  return api.handle_data(api.eager_handle(eager.ptr()), new_status().get());
}

std::shared_ptr<TheirTensor> owned(TheirTensor* tensor) {
  if (tensor == nullptr) {
    throw Error(ErrorCode::ResourceExhausted, "there is no memory for the value of a variable");
  }
  return {tensor, api.delete_tensor};
}

/// A `tensorflow::Tensor` has no pointer to itself, so two can trade places byte by byte.
void swap_into(std::byte* variable, const TheirTensor& tensor) {
  std::byte* theirs = variable + kTensorInVariable;
  std::swap_ranges(theirs, theirs + kTensorBytes, tensor.interface + kTensorInInterface);
}

}  // namespace

void RawVariable::probe(const char* library, nb::handle handle) {
  const auto loaded = platform::SharedLibrary::if_loaded(library);
  const auto has_api = [&](const char* release) { return find_api(loaded, release); };
  layout_is_known = std::ranges::any_of(kAbseilReleases, has_api) && fits(handle);
}

bool RawVariable::fits(nb::handle handle) {
  std::byte* object = guessed_pointer(resource_handle_in(handle), kResourceInHandle);
  if (guessed_pointer(object, 0) != api.variable_table + kVirtualTableHeader) return false;
  const RawVariable variable(object);
  const int float32 = datatype_of(DType::F32);
  const Tensor value = from_tensorflow(nb::object(execute(
      nb::str("ReadVariableOp"), list_of({handle}), nb::make_tuple("dtype", float32), 1)[0]));
  std::byte* buffer = guessed_pointer(object, kTensorInVariable + kBufferInTensor);
  if (guessed_pointer(buffer, kDataInBuffer) != value.raw()) return false;

  const int64_t holders = variable.holders();
  const Tensor shared = variable.read();
  const std::byte* interface = static_cast<TheirTensor*>(shared.owner().get())->interface;
  if (variable.holders() != holders + 1 || !same_buffer(shared, value) ||
      guessed_pointer(interface, kTensorInInterface + kBufferInTensor) != buffer) {
    return false;
  }

  if (!member<bool>(object, kIsInitializedInVariable) || variable.assumes_unshared()) return false;
  const nb::object no_rows = to_tensorflow(Tensor::empty(DType::I32, {0}));
  execute(nb::str("ResourceGather"), list_of({handle, no_rows}),
          nb::make_tuple("dtype", float32, "Tindices", datatype_of(DType::I32)), 1);
  wait_for_pending_ops();
  if (!variable.assumes_unshared()) return false;

  const std::atomic<intptr_t>& mutex = member<intptr_t>(object, kMutexInVariable);
  if (mutex != 0 || !variable.try_lock()) return false;
  locked_alone = mutex;
  variable.unlock();
  return locked_alone != 0 && mutex == 0;
}

std::optional<RawVariable> RawVariable::of(nb::handle handle) {
  std::byte* resource = layout_is_known ? resource_handle_in(handle) : nullptr;
  std::byte* object =
      resource == nullptr ? nullptr : member<std::byte*>(resource, kResourceInHandle).load();
  if (object == nullptr ||
      member<std::byte*>(object, 0) != api.variable_table + kVirtualTableHeader ||
      !member<bool>(object, kIsInitializedInVariable)) {
    return std::nullopt;
  }
  return RawVariable(object);
}

void RawVariable::lock() const { api.lock(object_ + kMutexInVariable); }

bool RawVariable::try_lock() const { return api.try_lock(object_ + kMutexInVariable); }

void RawVariable::unlock() const { api.unlock(object_ + kMutexInVariable); }

bool RawVariable::has_waiters() const {
  return member<intptr_t>(object_, kMutexInVariable) != locked_alone;
}

Tensor RawVariable::read() const {
  // A TF_Status begins with the absl::Status that the function wants.
  const auto tensor = owned(api.share_tensor(object_ + kTensorInVariable, new_status().get()));
  Shape shape(api.rank(tensor.get()));
  for (int axis = 0; axis < std::ssize(shape); ++axis) shape[axis] = api.extent(tensor.get(), axis);
  return Tensor::borrow(plain_dtype(api.datatype(tensor.get())), std::move(shape),
                        api.data(tensor.get()), tensor);
}

void RawVariable::write(const Tensor& value) const {
  const auto release = [](void*, size_t, void* owner) { delete static_cast<Tensor*>(owner); };
  // TensorFlow copies a buffer that is not aligned as it needs.
  auto* kept = new Tensor(value.owner() ? value : value.clone());
  swap_into(object_,
            *owned(api.borrow_tensor(datatype_of(value.dtype()), value.shape().data(), value.rank(),
                                     kept->raw(), value.bytes(), release, kept)));
}

int64_t RawVariable::holders() const {
  std::byte* buffer = member<std::byte*>(object_, kTensorInVariable + kBufferInTensor);
  return buffer == nullptr ? 1 : member<int_fast32_t>(buffer, kCountInBuffer).load();
}

void RawVariable::unshare() const {
  if (api.is_unshared(object_ + kTensorInVariable)) return;
  const Tensor value = read();
  if (value.size() == 0) return;
  const auto copy = owned(api.allocate_tensor(datatype_of(value.dtype()), value.shape().data(),
                                              value.rank(), value.bytes()));
  void* data = api.data(copy.get());
  if (data == nullptr) {
    throw Error(ErrorCode::ResourceExhausted, "there is no memory for a copy of a variable");
  }
  std::memcpy(data, value.raw(), value.bytes());
  swap_into(object_, *copy);
}

bool RawVariable::assumes_unshared() const { return member<bool>(object_, kCopyOnReadInVariable); }

void RawVariable::allow_sharing() const { member<bool>(object_, kCopyOnReadInVariable) = false; }

}  // namespace headrace::python
