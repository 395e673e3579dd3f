#include "string_tensors.h"

#include "string_api.h"

namespace headrace::python {

std::optional<Tensor> strings_from_tensorflow(nb::handle eager) {
  const std::optional<TheirStrings> theirs = read_strings(eager);
  if (!theirs) return std::nullopt;
  Tensor ours = Tensor::empty(DType::String, theirs->shape);
  copy_in_ranges(ours.size(), [from = theirs->elements, to = ours.data<std::string>()](
                                  int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::string_view text = from[i].text();
      if (!text.empty()) to[i].append(text);
    }
  });
  return ours;
}

std::optional<nb::object> strings_to_tensorflow(const Tensor& strings) {
  if (!has_string_api()) return std::nullopt;
  const auto construct = [from = strings.data<std::string>()](TheirString* to, int64_t begin,
                                                              int64_t end) {
    for (int64_t i = begin; i < end; ++i) to[i].construct(from[i]);
  };
  return lend_strings(make_strings(strings.shape(), construct));
}

}  // namespace headrace::python
