#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "headrace/model.h"

namespace nb = nanobind;

namespace headrace::python {

/// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

/// Holds the GIL for as long as it lives, whether or not the thread had it.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Runs Python's signal handlers during a long call, and ends the call if one of them raises.
class Signals {
 public:
  /// `check` stands for `PyErr_CheckSignals`.
  explicit Signals(std::function<int()> check = PyErr_CheckSignals);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() = default;

  /// Call it without the GIL. Throws the handler's exception in place of the engine's Cancelled.
  void run(const Model& model, std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// The same for any work that takes RunOptions.
  void run(const std::function<void(const RunOptions&)>& work);

 private:
  bool handler_raised();

  std::function<int()> check_;
  RunOptions options_;
  std::optional<std::chrono::steady_clock::time_point> next_check_;
  std::exception_ptr raised_;
};

/// A reference that a thread without the GIL may copy and drop.
std::shared_ptr<nb::object> share(nb::object object);

/// Takes over the result of a call to Python's C API, and throws if there is none.
nb::object checked(PyObject* result);

/// Text from a model's file need not be UTF-8. Bad bytes become escapes.
nb::str readable(std::string_view text);

nb::list list_of(std::initializer_list<nb::handle> items);

/// The contents of a `bytes` object.
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace headrace::python
