#include "interpreter.h"

#include <unistd.h>

namespace headrace::python {
namespace {

/// Taking the GIL can cost a busy interpreter's whole switch interval, so it is done seldom.
constexpr std::chrono::milliseconds kSignalPeriod{150};

/// Python ends a daemon thread that asks for the GIL at exit by unwinding its stack, which would
/// abort the process at the first noexcept frame. Such a thread sleeps here instead.
struct SleepIfUnwound {
  bool armed = true;
  ~SleepIfUnwound() {
    if (!armed) return;
    for (;;) pause();
  }
};

// Out of line, so that the cleanup is not merged into a noexcept caller's call of terminate.
[[gnu::noinline]] void restore_thread(PyThreadState* state) {
  SleepIfUnwound guard;
  PyEval_RestoreThread(state);
  guard.armed = false;
}

[[gnu::noinline]] PyGILState_STATE take_gil() {
  SleepIfUnwound guard;
  const PyGILState_STATE state = PyGILState_Ensure();
  guard.armed = false;
  return state;
}

}  // namespace

WithoutGil::~WithoutGil() { restore_thread(state_); }

WithGil::WithGil() : state_(take_gil()) {}

Signals::Signals(std::function<int()> check)
    : check_(std::move(check)), options_{[this] { return handler_raised(); }} {}

void Signals::run(const Model& model, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const auto work = [&](const RunOptions& options) { model.run(inputs, outputs, options); };
  run(std::cref(work));
}

void Signals::run(const std::function<void(const RunOptions&)>& work) {
  try {
    work(options_);
  } catch (const Error&) {
    if (!raised_) throw;
  }
  if (raised_) std::rethrow_exception(raised_);
}

bool Signals::handler_raised() {
  if (raised_) return true;
  const auto now = std::chrono::steady_clock::now();
  if (!next_check_) next_check_ = now + kSignalPeriod;
  if (now < *next_check_) return false;
  next_check_ = now + kSignalPeriod;
  const WithGil gil;
  if (check_() == 0) return false;
  raised_ = std::make_exception_ptr(nb::python_error());
  return true;
}

std::shared_ptr<nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            if (!nb::is_alive()) {
              held->release();
              delete held;
              return;
            }
            const WithGil gil;
            delete held;
          }};
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::list list_of(std::initializer_list<nb::handle> items) {
  nb::list result;
  for (const nb::handle item : items) result.append(item);
  return result;
}

nb::str readable(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed.
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), size, "backslashreplace")));
}

}  // namespace headrace::python
