#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <cstring>
#include <string>

namespace headrace::python {
namespace {

/// Up to this many bytes, a copy is cheaper than a capsule that keeps the tensor alive.
constexpr size_t kCopiedBytes = 1024;

/// NumPy's type numbers in the order of DType. It has none for bfloat16.
constexpr std::array<int, 18> kTypeNumbers = {
    NPY_BOOL,    NPY_INT8,      NPY_INT16,      NPY_INT32,  NPY_INT64,  NPY_UINT8,
    NPY_UINT16,  NPY_UINT32,    NPY_UINT64,     NPY_HALF,   NPY_NOTYPE, NPY_FLOAT32,
    NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128, NPY_OBJECT, NPY_OBJECT, NPY_OBJECT};

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

/// NumPy's functions take over a reference to the descriptor that they are given.
PyArray_Descr* give_descriptor(nb::object dtype) {
  return reinterpret_cast<PyArray_Descr*>(dtype.release().ptr());
}

[[noreturn]] void refuse(std::string_view name, const std::string& problem) {
  throw Error(ErrorCode::InvalidArgument, "input \"" + std::string(name) + "\" " + problem);
}

/// The dtype of ml_dtypes, or None if that package is not installed.
nb::handle bfloat16_dtype() {
  // Not a static initialiser: an import lets go of the GIL, which could deadlock with its guard.
  static PyObject* dtype = nullptr;
  if (dtype != nullptr) return dtype;
  try {
    const nb::object scalar = nb::module_::import_("ml_dtypes").attr("bfloat16");
    dtype = nb::module_::import_("numpy").attr("dtype")(scalar).release().ptr();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    dtype = nb::none().release().ptr();
  }
  return dtype;
}

std::optional<DType> numeric_dtype(PyArrayObject* array) {
  const int number = PyArray_TYPE(array);
  if (number == NPY_LONGLONG) return DType::I64;
  if (number == NPY_ULONGLONG) return DType::U64;
  if (PyTypeNum_ISUSERDEF(number)) {
    const std::string_view name = PyArray_DESCR(array)->typeobj->tp_name;
    return name.ends_with("bfloat16") ? std::optional(DType::BF16) : std::nullopt;
  }
  for (size_t i = 0; is_plain(static_cast<DType>(i)); ++i) {
    if (kTypeNumbers[i] == number) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Shape shape_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)};
}

/// `value` as an aligned row-major array in the machine's byte order.
nb::object dense(nb::handle value, int type_number = NPY_NOTYPE) {
  PyArray_Descr* type = type_number == NPY_NOTYPE ? nullptr : PyArray_DescrFromType(type_number);
  constexpr int kFlags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED | NPY_ARRAY_FORCECAST;
  return checked(PyArray_CheckFromAny(value.ptr(), type, 0, 0, kFlags, nullptr));
}

bool is_text(PyObject* element) {
  return element != nullptr && (PyBytes_Check(element) || PyUnicode_Check(element));
}

std::span<PyObject*> elements_of(nb::handle objects) {
  return {static_cast<PyObject**>(PyArray_DATA(as_array(objects))),
          static_cast<size_t>(PyArray_SIZE(as_array(objects)))};
}

Tensor strings_from(nb::handle objects, std::string_view name) {
  Tensor result = Tensor::empty(DType::String, shape_of(as_array(objects)));
  auto* next = result.data<std::string>();
  for (PyObject* element : elements_of(objects)) {
    if (!is_text(element)) {
      refuse(name, std::string("must hold str or bytes, but holds ") +
                       (element == nullptr ? "None" : Py_TYPE(element)->tp_name));
    }
    const nb::object bytes =
        PyBytes_Check(element) ? nb::borrow(element) : checked(PyUnicode_AsUTF8String(element));
    *next++ = view_of(nb::borrow<nb::bytes>(bytes));
  }
  return result;
}

Borrowed convert(nb::handle value, std::optional<DType> wanted, std::string_view name) {
  // NumPy's own text dtypes drop trailing zero bytes, so text goes through objects.
  if (wanted == DType::String) return {strings_from(dense(value, NPY_OBJECT), name), {}};
  nb::object array = dense(value);
  if (PyArray_SIZE(as_array(array)) == 0 && wanted && is_plain(*wanted)) {
    return {Tensor::empty(*wanted, shape_of(as_array(array))), {}};
  }
  switch (PyArray_DESCR(as_array(array))->kind) {
    case 'O':
      if (const auto elements = elements_of(array); !elements.empty() && !is_text(elements[0])) {
        array = dense(array.attr("tolist")());
        break;
      }
      [[fallthrough]];
    case 'S':
    case 'T':
    case 'U': return {strings_from(dense(value, NPY_OBJECT), name), {}};
    default: break;
  }
  if (PyArray_TYPE(as_array(array)) == NPY_LONGDOUBLE) array = dense(array, NPY_FLOAT64);
  if (PyArray_TYPE(as_array(array)) == NPY_CLONGDOUBLE) array = dense(array, NPY_COMPLEX128);
  const std::optional<DType> dtype = numeric_dtype(as_array(array));
  if (!dtype) {
    refuse(name, std::string("must be an array of numbers or text, but is a ") +
                     Py_TYPE(value.ptr())->tp_name + " that NumPy reads as dtype " +
                     nb::str(nb::getattr(array, "dtype")).c_str());
  }
  return {Tensor::borrow(*dtype, shape_of(as_array(array)), PyArray_DATA(as_array(array))), array};
}

/// An array over `data`, or with memory of its own if that is null.
nb::object new_array(const Tensor& like, void* data) {
  static_assert(sizeof(npy_intp) == sizeof(int64_t));
  if (like.rank() > NPY_MAXDIMS) {
    throw Error(ErrorCode::InvalidArgument, "a result has more axes than a NumPy array can have");
  }
  const auto* extents = reinterpret_cast<const npy_intp*>(like.shape().data());
  return checked(PyArray_NewFromDescr(&PyArray_Type, give_descriptor(numpy_dtype(like.dtype())),
                                      like.rank(), extents, nullptr, data,
                                      data == nullptr ? 0 : NPY_ARRAY_CARRAY, nullptr));
}

nb::object strings_to_numpy(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  const auto* next = tensor.data<std::string>();
  for (PyObject*& element : elements_of(array)) {
    Py_XSETREF(element, nb::bytes(next->data(), next->size()).release().ptr());
    ++next;
  }
  return array;
}

Tensor widened(const Tensor& bfloat16) {
  Tensor result = Tensor::empty(DType::F32, bfloat16.shape());
  const auto* from = static_cast<const uint16_t*>(bfloat16.raw());
  auto* to = static_cast<uint32_t*>(result.raw());
  for (int64_t i = 0; i < bfloat16.size(); ++i) to[i] = uint32_t{from[i]} << 16U;
  return result;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

Borrowed from_numpy(nb::handle value, std::optional<DType> wanted, std::string_view name) {
  if (PyArray_Check(value.ptr()) && PyArray_ISCARRAY_RO(as_array(value))) {
    PyArrayObject* array = as_array(value);
    const std::optional<DType> dtype = numeric_dtype(array);
    if (dtype && wanted != DType::String) {
      return {Tensor::borrow(*dtype, shape_of(array), PyArray_DATA(array)), nb::borrow(value)};
    }
  }
  try {
    return convert(value, wanted, name);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) &&
        !error.matches(PyExc_OverflowError)) {
      throw;
    }
    refuse(name, std::string("is not an array: ") + nb::str(error.value()).c_str());
  }
}

nb::object numpy_dtype(DType dtype) {
  if (dtype == DType::BF16) {
    return bfloat16_dtype().is_none() ? numpy_dtype(DType::F32) : nb::borrow(bfloat16_dtype());
  }
  const int number = kTypeNumbers.at(static_cast<size_t>(dtype));
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(number)));
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return strings_to_numpy(tensor);
  if (!is_plain(tensor.dtype())) {
    throw Error(ErrorCode::Unimplemented, "a result has dtype " +
                                              std::string(name_of(tensor.dtype())) +
                                              ", which a NumPy array cannot hold");
  }
  if (tensor.dtype() == DType::BF16 && bfloat16_dtype().is_none()) return to_numpy(widened(tensor));
  if (tensor.bytes() <= kCopiedBytes || !tensor.owner()) {
    nb::object array = new_array(tensor, nullptr);
    if (tensor.size() > 0) std::memcpy(PyArray_DATA(as_array(array)), tensor.raw(), tensor.bytes());
    return array;
  }
  nb::object array = new_array(tensor, tensor.raw());
  using Owner = std::shared_ptr<void>;
  nb::capsule base(new Owner(tensor.owner()),
                   [](void* owner) noexcept { delete static_cast<Owner*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace headrace::python
