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
  set_rank_summer(
      [add_up = share(std::move(add_up))](std::span<const Tensor> terms, std::span<Tensor> sums) {
        const WithGil gil;
        nb::list given;
        nb::list wanted;
        for (size_t i = 0; i < terms.size(); ++i) {
          if (terms[i].size() == 0) continue;
          given.append(view(terms[i]));
          wanted.append(view(sums[i]));
        }
        (*add_up)(given, wanted);
      });
}

}  // namespace

void bind_ranks(nb::module_& module) {
  module.def("sum_through", &sum_through);
  module.def("group_by_core", &runtime::group_by_core);
}

}  // namespace headrace::python
