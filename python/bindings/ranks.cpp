#include "base/ranks.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "module.h"
#include "runtime/machine.h"

namespace headrace::python {
namespace {

/// A view of a tensor's elements, which is valid only while the tensor lives.
nb::object view(const Tensor& tensor) {
  const nb::object bytes = checked(PyMemoryView_FromMemory(
      static_cast<char*>(tensor.raw()), static_cast<Py_ssize_t>(tensor.bytes()), PyBUF_WRITE));
  return nb::module_::import_("numpy").attr("frombuffer")(bytes, numpy_dtype(tensor.dtype()));
}

/// `add_up` takes a list of flat arrays, and a list of arrays to fill with their sums.
void sum_through(nb::object add_up) {
  set_rank_summer([add_up = share(std::move(add_up))](std::span<const Tensor> terms) {
    std::vector<Tensor> sums;
    const WithGil gil;
    nb::list given;
    nb::list wanted;
    for (const Tensor& term : terms) {
      if (!is_plain(term.dtype())) {
        throw Error(ErrorCode::InvalidArgument, "only numbers can be summed over ranks");
      }
      sums.push_back(Tensor::empty(term.dtype(), term.shape()));
      if (term.size() == 0) continue;
      given.append(view(term));
      wanted.append(view(sums.back()));
    }
    (*add_up)(given, wanted);
    return sums;
  });
}

}  // namespace

void bind_ranks(nb::module_& module) {
  module.def("sum_through", &sum_through);
  module.def("group_by_core", &runtime::group_by_core);
}

}  // namespace headrace::python
