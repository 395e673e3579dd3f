#include "lower/compose/library.h"

namespace headrace::lower {

std::function<Values(const Op&)> dynamic_rule(int count, Tensors (*kernel)(Inputs)) {
  return [count, kernel](const Op& op) {
    return op.between_stages(op.inputs(0, count),
                             [kernel](Inputs in, Workers&) { return kernel(in); });
  };
}

Value map_strings(const Op& op, Value x, DType result,
                  std::function<void(const std::string&, const Tensor&, int64_t)> set) {
  const auto run = [set = std::move(set)](Inputs in, Outputs out, Workers& workers) {
    const std::string* texts = in[0].data<std::string>();
    workers.parallel_for(in[0].size(), 300, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        workers.poll();
        set(texts[i], out[0], i);
      }
    });
  };
  return call_for(op, {x}, {result, x.extents()}, run);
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
