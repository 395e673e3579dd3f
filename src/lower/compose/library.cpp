#include "lower/compose/library.h"

namespace headrace::lower {

FoundType found_shape(DType dtype, int64_t rank) {
  require(rank >= 0 && rank <= kMaxRank, "a result cannot have rank {}", rank);
  FoundType type(dtype, {});
  for (int axis = 0; axis < rank; ++axis) type.shape.emplace_back(Found{axis});
  return type;
}

Tensor size_carrier(int64_t size) { return Tensor::empty(DType::Bool, {0, size}); }

Tensors with_carried_width(Tensors matrix) {
  matrix[2] = size_carrier(matrix[2].data<int64_t>()[1]);
  return matrix;
}

double cycles_per_string(const Tensor& texts) {
  constexpr int64_t kSampled = 8;
  const std::span<const std::string> all = texts.values<std::string>();
  size_t bytes = 0;
  for (int64_t i = 0; i < kSampled && !all.empty(); ++i)
    bytes += all[i * all.size() / kSampled].size();
  return 100 + 5 * static_cast<double>(bytes) / kSampled;
}

Value at_least_float32(Value x) {
  require(is_float(x.dtype()) || is_complex(x.dtype()), "expected floats, got {}", x.dtype());
  return widen(x);
}

Value round_half_away(Value x) {
  const Value whole = ir::map(Fn::Trunc, {x});
  return whole + ir::map(Fn::Trunc, {(x - whole) * 2});
}

std::vector<std::string> attr_strings(const Op& op, std::string_view name) {
  const formats::AttrValue* attr = op.find_attr(name);
  return attr != nullptr ? attr->strings : std::vector<std::string>();
}

int attr_choice(const Op& op, std::string_view name,
                std::initializer_list<std::string_view> choices, const char* otherwise) {
  const std::string given = op.attr_string(name, otherwise);
  std::string listed;
  int position = 0;
  for (std::string_view choice : choices) {
    if (choice == given) return position;
    listed += fmt::format("{}\"{}\"", position++ > 0 ? ", " : "", choice);
  }
  fail("attribute {} is {}, but must be one of {}", name, in_quotes(given), listed);
}

}  // namespace headrace::lower
