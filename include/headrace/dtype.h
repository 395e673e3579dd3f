#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace headrace {

enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  C64,
  C128,
  String,    ///< Elements are `std::string`.
  Resource,  ///< Handles to variables and tables.
  Variant,   ///< Lists and other opaque values.
};

/// NumPy's and TensorFlow's spelling: "float32".
std::string_view name_of(DType dtype);
/// Bytes in one element.
size_t size_of(DType dtype);

constexpr bool is_signed(DType t) { return t >= DType::I8 && t <= DType::I64; }
constexpr bool is_unsigned(DType t) { return t >= DType::U8 && t <= DType::U64; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(DType t) { return t >= DType::F16 && t <= DType::F64; }
constexpr bool is_complex(DType t) { return t == DType::C64 || t == DType::C128; }
/// Whether elements may be copied as bytes.
constexpr bool is_plain(DType t) { return t <= DType::C128; }

/// `dtype_of<T>` is the dtype whose elements are `T`.
template <class T>
struct DTypeOf;
template <DType D>
using DTypeIs = std::integral_constant<DType, D>;
template <>
struct DTypeOf<bool> : DTypeIs<DType::Bool> {};
template <>
struct DTypeOf<int8_t> : DTypeIs<DType::I8> {};
template <>
struct DTypeOf<int16_t> : DTypeIs<DType::I16> {};
template <>
struct DTypeOf<int32_t> : DTypeIs<DType::I32> {};
template <>
struct DTypeOf<int64_t> : DTypeIs<DType::I64> {};
template <>
struct DTypeOf<uint8_t> : DTypeIs<DType::U8> {};
template <>
struct DTypeOf<uint16_t> : DTypeIs<DType::U16> {};
template <>
struct DTypeOf<uint32_t> : DTypeIs<DType::U32> {};
template <>
struct DTypeOf<uint64_t> : DTypeIs<DType::U64> {};
template <>
struct DTypeOf<float> : DTypeIs<DType::F32> {};
template <>
struct DTypeOf<double> : DTypeIs<DType::F64> {};
template <>
struct DTypeOf<std::complex<float>> : DTypeIs<DType::C64> {};
template <>
struct DTypeOf<std::complex<double>> : DTypeIs<DType::C128> {};
template <>
struct DTypeOf<std::string> : DTypeIs<DType::String> {};
template <class T>
inline constexpr DType dtype_of = DTypeOf<T>::value;

}  // namespace headrace
