#pragma once

// Holds a node's attributes against its op's signature. Errors name neither the node nor the op.

#include <span>
#include <vector>

#include "c/ops/signature.h"

namespace headrace::c {

using Types = std::vector<formats::DataType>;

/// What one call of an AddInput or an AddInputList function added.
struct Operand {
  Types types;
  bool is_list = false;
};

/// Sets the attributes that follow from the operands, unless they are set already. It stops at the
/// first operand that is a list where the op takes none, or the reverse, and gives its position.
size_t infer_attrs(const Signature& signature, std::span<const Operand> operands,
                   formats::Attrs& attrs);
/// Adds the defaults. Throws if an attribute is missing or of the wrong kind.
void complete_attrs(const Signature& signature, formats::Attrs& attrs);
/// Throws if a completed attribute has a value that TensorFlow does not allow.
void check_attr_values(const Signature& signature, const formats::Attrs& attrs);

/// The type of each tensor in these operands or results.
Types types_of(std::span<const Argument> arguments, const formats::Attrs& attrs);
/// The number of tensors in the one with this name.
int length_of(std::span<const Argument> arguments, std::string_view name,
              const formats::Attrs& attrs);
/// Throws unless tensors of the `given` types may be used where the op takes `wanted`.
void check_input_types(const Types& given, const Types& wanted);

}  // namespace headrace::c
