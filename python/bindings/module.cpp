#include "module.h"

#include "arrays.h"
#include "headrace/keras.h"
#include "headrace/threads.h"

namespace headrace::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* error_class) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::handle type = static_cast<PyObject*>(error_class);
    PyErr_SetObject(type.ptr(), type(readable(error.what()), static_cast<int>(error.code())).ptr());
  }
}

void bind_threads(nb::module_& module) {
  module.def("threads", &threads);
  module.def("set_threads", [](int count) { without_gil([&] { set_threads(count); }); });
  module.def("set_tensorflow_threads", [](int intra_op, int inter_op) {
    without_gil([&] { set_tensorflow_threads(intra_op, inter_op); });
  });
  module.def("set_cpus", [](const char* list) { set_cpus(list); });
}

/// The program comes first, and then its search path. They are bytes, as a path need not be text.
void choose_keras_python(const nb::args& paths) {
  std::vector<std::string> words;
  for (const nb::handle path : paths) words.emplace_back(nb::cast<nb::bytes>(path).c_str());
  without_gil([&] { set_keras_python(words.at(0), {words.begin() + 1, words.end()}); });
}

}  // namespace
}  // namespace headrace::python

NB_MODULE(_core, module) {
  using namespace headrace::python;
  // TensorFlow's caches keep traces, and so models, alive until the process ends.
  nb::set_leak_warnings(false);
  import_numpy();
  nb::object error_class = nb::module_::import_("headrace._types").attr("Error");
  nb::register_exception_translator(&translate_error, error_class.release().ptr());
  module.attr("version") = HEADRACE_VERSION;
  module.def("set_keras_python", &choose_keras_python);
  bind_threads(module);
  bind_model(module);
  bind_tensorflow(module);
  bind_program(module);
  bind_string_pool(module);
  bind_pipelines(module);
  bind_profile(module);
  bind_ranks(module);
  bind_session(module);
}
