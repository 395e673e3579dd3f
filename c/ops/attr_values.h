#pragma once

// Attribute values, from the arguments of the functions that set them. A single value is given as
// an array of one.

#include <optional>
#include <string>
#include <string_view>

#include "c/tensor.h"

namespace headrace::c {

formats::AttrValue bools_attr(const unsigned char* values, int count, bool is_list);
formats::AttrValue ints_attr(const int64_t* values, int count, bool is_list);
formats::AttrValue floats_attr(const float* values, int count, bool is_list);
formats::AttrValue types_attr(const TF_DataType* values, int count, bool is_list);
formats::AttrValue strings_attr(const void* const* values, const size_t* lengths, int count,
                                bool is_list);
formats::AttrValue shapes_attr(const int64_t* const* dims, const int* num_dims, int count,
                               bool is_list);
formats::AttrValue tensors_attr(TF_Tensor* const* values, int count, bool is_list);

/// A negative rank is an unknown one.
formats::PartialShape partial_shape(const int64_t* dims, int num_dims);

/// From and to an AttrValue message.
formats::AttrValue parse_attr(std::string_view bytes);
std::string serialize(const formats::AttrValue& value);

/// No value for an empty list, which does not say.
std::optional<TF_AttrType> kind_of(const formats::AttrValue& value);
size_t length_of(const formats::AttrValue& value);

}  // namespace headrace::c
