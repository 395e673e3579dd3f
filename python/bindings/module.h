#pragma once

#include <nanobind/nanobind.h>

namespace headrace::python {

// Each adds one file's classes and functions to `headrace._core`.
void bind_model(nanobind::module_& module);
void bind_tensorflow(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_string_pool(nanobind::module_& module);
void bind_pipelines(nanobind::module_& module);
void bind_profile(nanobind::module_& module);
void bind_ranks(nanobind::module_& module);
void bind_session(nanobind::module_& module);

}  // namespace headrace::python
