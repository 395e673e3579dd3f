#include "c/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/shape.h"
#include "formats/proto/messages.h"

namespace headrace::c {
namespace {

constexpr size_t kAlignment = 64;
static_assert(sizeof(TF_TString) == 24);

formats::DataType type_of(const TF_Tensor& tensor) { return {static_cast<int>(tensor.type)}; }

bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kAlignment == 0; }

Shape shape_at(const int64_t* dims, int num_dims) {
  require(num_dims >= 0 && num_dims <= kMaxRank, "a tensor cannot have {} axes", num_dims);
  return {dims, dims + num_dims};
}

bool is_large_enough(const TF_Tensor& tensor) {
  const size_t size = tensor.type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(tensor.type);
  return element_count(tensor.dims) * size <= tensor.bytes;
}

void give_memory(TF_Tensor& tensor) {
  require(tensor.bytes <= kMaxElements, "a tensor cannot have {} bytes", tensor.bytes);
  const auto size = static_cast<int64_t>(std::max<size_t>(tensor.bytes, 1));
  const Tensor memory = tensor.type == TF_STRING ? Tensor::zeros(DType::U8, {size})
                                                 : Tensor::empty(DType::U8, {size});
  tensor.data = memory.raw();
  tensor.owner = memory.owner();
  tensor.owns_memory = true;
}

void copy_strings(const Tensor& from, TF_Tensor& to) {
  to.bytes = from.size() * sizeof(TF_TString);
  give_memory(to);
  const std::span texts(static_cast<TF_TString*>(to.data), from.size());
  to.owner = {to.data, [texts, memory = to.owner](void* /*data*/) {
                for (TF_TString& text : texts) TF_TString_Dealloc(&text);
              }};
  TF_TString* next = texts.data();
  for (const std::string& text : from.values<std::string>()) {
    if (headrace_rebuild_string(next++, text.size(), text.data(), text.size()) == nullptr)
      throw std::bad_alloc();
  }
}

Tensor strings_in(const TF_Tensor& tensor) {
  Tensor strings = Tensor::empty(DType::String, tensor.dims);
  const auto* next = static_cast<const TF_TString*>(tensor.data);
  for (std::string& text : strings.values<std::string>()) {
    text.assign(TF_TString_GetDataPointer(next), TF_TString_GetSize(next));
    ++next;
  }
  return strings;
}

}  // namespace

Tensor from_c(const TF_Tensor& tensor) {
  if (tensor.objects.defined()) return tensor.objects.reshaped(tensor.dims);
  const std::optional<DType> dtype = type_of(tensor).dtype();
  if (!dtype || (!is_plain(*dtype) && dtype != DType::String)) {
    fail(ErrorCode::Unimplemented, "headrace cannot take a tensor of {} from its caller",
         type_of(tensor).name());
  }
  if (!is_large_enough(tensor))
    fail("{} bytes are too few for a tensor of {}{}", tensor.bytes, *dtype, tensor.dims);
  if (dtype == DType::String) return strings_in(tensor);
  Tensor numbers = Tensor::borrow(*dtype, tensor.dims, tensor.data);
  if (dtype != DType::Bool) return numbers;
  // C takes any byte but 0 for true.
  numbers = numbers.clone();
  formats::normalize_bools(numbers);
  return numbers;
}

TF_Tensor to_c(const Tensor& tensor, formats::DataType type) {
  if (type.dtype() != tensor.dtype()) type = formats::DataType::of(tensor.dtype());
  TF_Tensor result{.type = c_type(base_type(type)), .dims = tensor.shape()};
  if (tensor.dtype() == DType::String) {
    copy_strings(tensor, result);
  } else if (!is_plain(tensor.dtype())) {
    give_memory(result);
    result.objects = tensor;
  } else if (tensor.size() == 0) {
    give_memory(result);
  } else {
    result.data = tensor.raw();
    result.bytes = tensor.bytes();
    result.owner = tensor.owner();
    result.owns_memory = true;
  }
  return result;
}

formats::TensorLiteral literal_of(const TF_Tensor& tensor) {
  require(!tensor.objects.defined(), "an attribute cannot hold a resource or a variant");
  return {type_of(tensor), tensor.dims, make_constant(from_c(tensor).clone())};
}

TF_Tensor to_c(const formats::TensorLiteral& literal) {
  return to_c(literal.expanded().clone(), literal.type);
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

size_t TF_DataTypeSize(TF_DataType type) {
  const formats::DataType code{static_cast<int>(type)};
  if (code.code >= TF_FLOAT8_E5M2 && code.code <= TF_UINT4) return 1;
  const std::optional<DType> dtype = code.is_reference() ? std::nullopt : code.dtype();
  return dtype && is_plain(*dtype) ? size_of(*dtype) : 0;
}

TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length) {
  const auto allocate = [&]() -> TF_Tensor* {
    TF_Tensor tensor{.type = type, .dims = shape_at(dims, num_dims), .bytes = length};
    if (element_count(tensor.dims) * TF_DataTypeSize(type) > length) return nullptr;
    give_memory(tensor);
    return new TF_Tensor(std::move(tensor));
  };
  return guarded(nullptr, allocate, nullptr);
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data,
                        size_t length, void (*deallocator)(void*, size_t, void*), void* argument) {
  const auto wrap = [&]() -> TF_Tensor* {
    const std::shared_ptr<void> given(data, [=](void* memory) {
      if (deallocator != nullptr) deallocator(memory, length, argument);
    });
    TF_Tensor tensor{type, shape_at(dims, num_dims), data, length, given};
    if (element_count(tensor.dims) * TF_DataTypeSize(type) > length) return nullptr;
    // Callers count on this copy: they free or reuse memory that TensorFlow never kept.
    if (TF_DataTypeSize(type) > 0 && !is_aligned(data)) {
      give_memory(tensor);
      std::memcpy(tensor.data, data, length);
    }
    return new TF_Tensor(std::move(tensor));
  };
  return guarded(nullptr, wrap, nullptr);
}

void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }

TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor->type; }
int TF_NumDims(const TF_Tensor* tensor) { return static_cast<int>(tensor->dims.size()); }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->bytes; }
void* TF_TensorData(const TF_Tensor* tensor) { return tensor->data; }
size_t TF_TensorDefaultAlignment() { return kAlignment; }
bool TF_TensorIsAligned(const TF_Tensor* tensor) { return is_aligned(tensor->data); }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < std::ssize(tensor->dims) ? tensor->dims[axis] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return guarded(nullptr, [&] { return element_count(tensor->dims); }, -1);
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor->owns_memory && tensor->owner.use_count() == 1 ? tensor : nullptr;
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  guarded(nullptr, [&] { tensor->dims = shape_at(dims, num_dims); });
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to,
                          const int64_t* dims, int num_dims, TF_Status* status) {
  guarded(status, [&] {
    TF_Tensor cast = *from;
    cast.type = type;
    cast.dims = shape_at(dims, num_dims);
    require(TF_DataTypeSize(from->type) > 0 && TF_DataTypeSize(type) > 0,
            "only numbers can be cast bit for bit");
    const size_t before = element_count(from->dims) * TF_DataTypeSize(from->type);
    const size_t after = element_count(cast.dims) * TF_DataTypeSize(type);
    require(before == after, "cannot cast {} bytes to {}", before, after);
    *to = std::move(cast);
  });
}

void TF_TensorFromProto(const TF_Buffer* proto, TF_Tensor* tensor, TF_Status* status) {
  guarded(status, [&] {
    *tensor = to_c(parsed("TensorProto",
                          [&] { return formats::read_tensor(formats::Reader(bytes_of(proto))); }));
  });
}

void TF_StringInit(TF_TString* text) { TF_TString_Init(text); }
void TF_StringDealloc(TF_TString* text) { TF_TString_Dealloc(text); }
const char* TF_StringGetDataPointer(const TF_TString* text) {
  return TF_TString_GetDataPointer(text);
}
size_t TF_StringGetSize(const TF_TString* text) { return TF_TString_GetSize(text); }
size_t TF_StringGetCapacity(const TF_TString* text) { return TF_TString_GetCapacity(text); }
TF_TString_Type TF_StringGetType(const TF_TString* text) { return TF_TString_GetType(text); }

void TF_StringCopy(TF_TString* text, const char* bytes, size_t size) {
  TF_TString_Copy(text, bytes, size);
}

void TF_StringAssignView(TF_TString* text, const char* bytes, size_t size) {
  TF_TString_AssignView(text, bytes, size);
}
