// The classes from which `headrace._data` puts an input pipeline together.

#include "pipelines.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "data/function.h"
#include "data/prefetch.h"
#include "headrace/profile.h"
#include "model.h"
#include "module.h"
#include "runtime/pool.h"
#include "tensorflow.h"

namespace headrace::python {
namespace {

using data::Tensors;

/// One of `tf.errors`, on its way through the steps as the failure of one element.
struct TensorFlowError : Error {
  explicit TensorFlowError(nb::handle raised)
      : Error(ErrorCode::InvalidArgument, "TensorFlow raised an error"),
        exception(share(nb::borrow(raised))) {}
  std::shared_ptr<nb::object> exception;
};

/// Runs Python code for a step, on any thread.
template <class Work>
auto in_python(const Work& work) {
  const WithGil gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (nb::hasattr(error.value(), "error_code")) throw TensorFlowError(error.value());
    throw;
  }
}

[[noreturn]] void raise_exception(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

/// Runs steps for Python code.
template <class Work>
auto in_steps(const Work& work) {
  try {
    return without_gil(work);
  } catch (const TensorFlowError& error) {
    raise_exception(*error.exception);
  } catch (const Error& error) {
    const nb::object make =
        nb::module_::import_("headrace._tensorflow.bridge").attr("tensorflow_error");
    raise_exception(make(readable(error.what()), static_cast<int>(error.code())));
  }
}

nb::list to_tensorflow_list(std::span<const Tensor> tensors) {
  nb::list list;
  for (const Tensor& tensor : tensors) list.append(to_tensorflow(tensor));
  return list;
}

std::function<data::Seeds()> seeds_from(nb::object draw) {
  return [draw = share(std::move(draw))] {
    return in_python([&] {
      const nb::object seeds = (*draw)();
      return data::Seeds{static_cast<uint64_t>(nb::cast<int64_t>(seeds[0])),
                         static_cast<uint64_t>(nb::cast<int64_t>(seeds[1]))};
    });
  };
}

/// `draw` returns the parts of the next element, or None.
data::ForeignPass pass_from(nb::object draw) {
  return [draw = share(std::move(draw))](Tensors& parts) {
    return in_python([&] {
      const nb::object element = (*draw)();
      if (!element.is_none()) parts = from_tensorflow_list(element);
      return !element.is_none();
    });
  };
}

/// `deputy` gets None for a variant, which only the engine can read.
data::Function::Deputy deputy_from(nb::object deputy) {
  return [deputy = share(std::move(deputy))](const Tensors& inputs, const Error* failure,
                                             const std::string& whence) {
    return in_python([&] {
      nb::object error = nb::none();
      if (failure != nullptr) {
        error = nb::module_::import_("headrace._types")
                    .attr("Error")(readable(failure->what()), static_cast<int>(failure->code()));
      }
      nb::list values;
      for (const Tensor& input : inputs) {
        values.append(input.dtype() == DType::Variant ? nb::none() : to_tensorflow(input));
      }
      return from_tensorflow_list((*deputy)(values, error, readable(whence)));
    });
  };
}

// The classes that Python sees hold pointers of their own, since nanobind's would need the GIL.

struct StepHandle {
  data::StepPtr step;
};
struct FunctionHandle {
  std::shared_ptr<data::Function> function;
};
struct CacheHandle {
  std::shared_ptr<data::Cache> cache = std::make_shared<data::Cache>();
};

FunctionHandle new_function(const PythonModel* model, std::vector<data::Argument> captures,
                            std::optional<uint64_t> nonce, bool is_serial, size_t file_names,
                            nb::object deputy) {
  return {std::make_shared<data::Function>(data::Function::Options{
      model != nullptr ? std::optional(model->model()) : std::nullopt, std::move(captures), nonce,
      is_serial, file_names, deputy_from(std::move(deputy))})};
}

StepHandle new_step(std::string op, const std::vector<StepHandle>& inputs,
                    std::vector<data::Argument> arguments,
                    const std::vector<FunctionHandle>& functions, const StepHandle* body,
                    const CacheHandle* cache, nb::object seeds, nb::object foreign) {
  data::Step step{.op = std::move(op), .arguments = std::move(arguments)};
  for (const StepHandle& input : inputs) step.inputs.push_back(input.step);
  for (const FunctionHandle& function : functions) step.functions.push_back(function.function);
  if (body != nullptr) step.body = body->step;
  if (cache != nullptr) step.cache = cache->cache;
  if (!seeds.is_none()) step.seeds = seeds_from(std::move(seeds));
  if (!foreign.is_none()) {
    step.foreign = [start = share(std::move(foreign))](std::span<const Tensor> values) {
      return in_python([&] { return pass_from((*start)(to_tensorflow_list(values))); });
    };
  }
  return {std::make_shared<const data::Step>(std::move(step))};
}

bool check_signals() {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

}  // namespace

Tensors from_tensorflow_list(nb::handle list) {
  Tensors tensors;
  for (const nb::handle tensor : list) tensors.push_back(from_tensorflow(tensor));
  return tensors;
}

// A prefetching thread may need the GIL before it can stop.
DataIterator::~DataIterator() {
  without_gil([&] { cursor_.reset(); });
}

void DataIterator::restart(const data::StepPtr& step) {
  in_steps([&] {
    const std::lock_guard lock(mutex_);
    cursor_.reset();
    cursor_ = data::open({step});
  });
}

std::optional<Tensors> DataIterator::next() {
  ++calls_;
  return in_steps([&]() -> std::optional<Tensors> {
    const InputWait waiting;
    const std::lock_guard lock(mutex_);
    if (mutex_.was_abandoned()) std::ignore = cursor_.release();
    if (!cursor_) {
      throw Error(ErrorCode::FailedPrecondition,
                  "this iterator was in use when the process forked; make a new one in the child");
    }
    const runtime::Team::Interrupt interrupt = check_signals;
    runtime::Team team(0, &interrupt);
    data::Element element;
    if (!cursor_->next(element, {team})) return std::nullopt;
    return std::move(element.cut_out());
  });
}

void bind_pipelines(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<data::Argument>(module, "DataArgument")
      .def_static("constant",
                  [](nb::handle eager) { return data::Argument{from_tensorflow(eager)}; })
      .def_static("integer", [](int64_t value) { return data::Argument{Tensor::scalar(value)}; })
      .def_static("result", [](int index) { return data::Argument{{}, index}; });
  nb::class_<CacheHandle>(module, "DataCache")
      .def(nb::init<>())
      .def("is_complete",
           [](const CacheHandle& self) { return self.cache->elements() != nullptr; });
  nb::class_<FunctionHandle>(module, "DataFunction")
      .def(nb::new_(&new_function), "model"_a.none(), "captures"_a, "nonce"_a.none(), "is_serial"_a,
           "file_names"_a, "deputy"_a);
  nb::class_<StepHandle>(module, "DataStep")
      .def(nb::new_(&new_step), "op"_a, "inputs"_a, "arguments"_a, "functions"_a, "body"_a.none(),
           "cache"_a.none(), "seeds"_a.none(), "foreign"_a.none());
  nb::class_<DataIterator>(module, "DataIterator", nb::is_weak_referenceable())
      .def("__init__",
           [](DataIterator* self, const StepHandle& step) { new (self) DataIterator(step.step); })
      .def("restart", [](DataIterator& self, const StepHandle& step) { self.restart(step.step); })
      .def_prop_ro("calls", &DataIterator::calls)
      .def("__call__", [](DataIterator& self) -> nb::object {
        const std::optional<Tensors> parts = self.next();
        return parts ? nb::object(to_tensorflow_list(*parts)) : nb::none();
      });
  module.def("stop_prefetching", [] { without_gil(data::stop_prefetching); });
}

}  // namespace headrace::python
