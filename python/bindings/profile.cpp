#include "headrace/profile.h"

#include <nanobind/stl/string.h>

#include "base/file.h"
#include "interpreter.h"
#include "module.h"

namespace headrace::python {
namespace {

/// A method that makes a report, which takes long enough to let other threads run.
template <class... Arguments>
auto report(std::string (Profile::*make)(Arguments...)) {
  return [make](Profile& profile, Arguments... arguments) {
    return readable(without_gil([&] { return (profile.*make)(arguments...); }));
  };
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("__init__",
           [](Profile* profile, const nb::bytes& title) {
             new (profile) Profile(std::string(view_of(title)));
           })
      .def("stop", [](Profile& profile) { without_gil([&] { profile.stop(); }); })
      .def("add_outside_part", &Profile::add_outside_part)
      .def("add_finding", &Profile::add_finding)
      .def("text", report(&Profile::text))
      .def("json", report(&Profile::json))
      .def("trace", report(&Profile::trace))
      .def("html", report(&Profile::html));
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& content) {
    const std::string name(view_of(path));
    const std::string_view bytes = view_of(content);
    without_gil([&] { write_file(name, bytes); });
  });
  module.def("next_input", [](nb::handle iterator) {
    if (PyIter_Check(iterator.ptr()) == 0) throw nb::type_error("the input is not an iterator");
    const InputWait waiting;
    PyObject* const item = PyIter_Next(iterator.ptr());
    if (item == nullptr && PyErr_Occurred() == nullptr) throw nb::stop_iteration();
    return checked(item);
  });
}

}  // namespace headrace::python
