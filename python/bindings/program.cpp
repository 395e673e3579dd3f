#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "batches.h"
#include "fallback.h"
#include "model.h"
#include "module.h"
#include "pipelines.h"
#include "tensorflow.h"
#include "variables.h"

namespace headrace::python {
namespace {

using Clock = std::chrono::steady_clock;
using Names = std::vector<std::string>;

/// How many steps one call of `run_batches` or `run_stream` may run, and what it returns.
struct StepOptions {
  int64_t most_steps = 1;
  /// No step but the first starts later than this.
  double seconds = 0;
  /// Whether to return every step's results, joined along the first axis, or only the last step's.
  bool keep_all = false;
};

/// The steps that one such call has run so far: how many, and their results.
class CompletedSteps {
 public:
  CompletedSteps(const StepOptions& options, size_t outputs)
      : options_(options), results_(outputs) {}

  int64_t count() const { return count_; }
  bool wants_more() const {
    const std::chrono::duration<double> taken = Clock::now() - start_;
    return count_ == 0 || (count_ < options_.most_steps && taken.count() < options_.seconds);
  }
  void record(std::span<Tensor> outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!options_.keep_all) results_[i].clear();
      results_[i].push_back(std::move(outputs[i]));
    }
    ++count_;
  }
  nb::tuple report() const {
    nb::list results;
    for (const std::vector<Tensor>& parts : results_) {
      results.append(to_tensorflow(concatenate(parts)));
    }
    return nb::make_tuple(count_, results);
  }

 private:
  StepOptions options_;
  Clock::time_point start_ = Clock::now();
  int64_t count_ = 0;
  std::vector<std::vector<Tensor>> results_;
};

/// A trace of a tf.function: eager tensors in and out, and variables shared with TensorFlow.
class Program {
 public:
  Program(const PythonModel& model, std::vector<VariableUse> uses, nb::object assign_all,
          bool exclusive)
      : model_(model.model()), variables_(std::move(uses), std::move(assign_all), exclusive) {}

  nb::list call(const nb::list& inputs, const nb::list& handles) const {
    std::vector<Tensor> outputs(model_.outputs().size());
    const Inputs converted = convert(inputs);
    visit(handles, [&](Visit& visit) { step(visit, converted, outputs); });
    nb::list results;
    for (const Tensor& output : outputs) results.append(to_tensorflow(output));
    return results;
  }

  /// Steps through batches from `first` on, without the GIL. Returns the count and the results.
  nb::tuple run_batches(Batches& batches, int64_t first, const nb::list& handles,
                        const StepOptions& options) const {
    expect_inputs(batches.arrays());
    CompletedSteps completed(options, model_.outputs().size());
    std::vector<Tensor> inputs(batches.arrays());
    std::vector<Tensor> outputs(model_.outputs().size());
    visit(handles, [&](Visit& visit) {
      Signals signals([&] { return visit.check_signals(); });
      const WithoutGil released;
      try {
        do {
          batches.cut(first + completed.count(), inputs);
          signals.run(model_, inputs, outputs);
          completed.record(outputs);
        } while (completed.wants_more() && first + completed.count() < batches.count());
      } catch (const Error& error) {
        if (!may_wait(error, completed)) throw;
      }
    });
    return completed.report();
  }

  /// Steps through `inputs`, and then what `next_inputs` returns until that is None. It is called
  /// only after a step has succeeded and if another is wanted.
  nb::tuple run_stream(const nb::list& inputs, const nb::callable& next_inputs,
                       const nb::list& handles, const StepOptions& options) const {
    CompletedSteps completed(options, model_.outputs().size());
    std::vector<Tensor> outputs(model_.outputs().size());
    Inputs converted = convert(inputs);
    visit(handles, [&](Visit& visit) {
      try {
        while (true) {
          step(visit, converted, outputs);
          completed.record(outputs);
          visit.finish();
          const nb::object next = completed.wants_more() ? next_inputs() : nb::none();
          if (next.is_none()) break;
          converted = convert(nb::cast<nb::list>(next));
          visit.restart();
        }
      } catch (const Error& error) {
        if (!may_wait(error, completed)) throw;
      }
    });
    return completed.report();
  }

 private:
  struct Inputs {
    std::vector<Tensor> tensors;
    /// The arrays whose memory they borrow.
    std::vector<nb::object> keepers;
  };

  /// A step that headrace cannot run is left to be the first of the next call, so that the caller
  /// knows how far this one came and can hand the rest to TensorFlow.
  static bool may_wait(const Error& error, const CompletedSteps& completed) {
    return completed.count() > 0 &&
           (error.code() == ErrorCode::Unimplemented || error.code() == ErrorCode::Internal);
  }

  void expect_inputs(size_t count) const {
    if (count != model_.inputs().size()) {
      throw Error(ErrorCode::Internal, "a trace was given the wrong number of inputs");
    }
  }

  /// TensorFlow gets the completed steps' writes, however `work` ends.
  template <class Work>
  void visit(const nb::list& handles, const Work& work) const {
    Visit visit(variables_, handles);
    try {
      work(visit);
    } catch (...) {
      visit.finish();
      throw;
    }
    visit.finish();
  }

  /// It may run Python code, so it must not be called while variables are locked.
  Inputs convert(const nb::list& values) const {
    expect_inputs(values.size());
    std::vector<Tensor> inputs;
    std::vector<nb::object> keepers;
    inputs.reserve(values.size());
    for (const nb::handle value : values) {
      if (is_eager_tensor(value)) {
        inputs.push_back(from_tensorflow(value));
        continue;
      }
      const TensorSpec& spec = model_.inputs()[inputs.size()];
      Borrowed input = from_numpy(value, spec.dtype, spec.name);
      inputs.push_back(std::move(input.tensor));
      keepers.push_back(std::move(input.keeper));
    }
    return {std::move(inputs), std::move(keepers)};
  }

  void step(Visit& visit, const Inputs& inputs, std::span<Tensor> outputs) const {
    Signals signals([&] { return visit.check_signals(); });
    without_gil([&] { signals.run(model_, inputs.tensors, outputs); });
  }

  Model model_;
  VariableSet variables_;
};

/// A variable is given as a Mirror if it is shared, and as its first value if not.
PythonModel from_graph_def(const nb::bytes& graph_def, Names inputs, Names outputs, Names targets,
                           Names input_keys, Names output_keys, Names initializers,
                           const nb::dict& constants, const nb::dict& variables,
                           const nb::object& runner, Names forced_ops, const std::string& precision,
                           Names keep) {
  GraphOptions options = {.inputs = std::move(inputs),
                          .outputs = std::move(outputs),
                          .targets = std::move(targets),
                          .input_keys = std::move(input_keys),
                          .output_keys = std::move(output_keys)};
  options.initializers = std::move(initializers);
  options.precision = parse_precision(precision);
  options.keep = std::move(keep);
  for (const auto [name, value] : constants) {
    options.constants.emplace(nb::cast<std::string>(name), from_tensorflow(value));
  }
  for (const auto [key, value] : variables) {
    const auto name = nb::cast<std::string>(key);
    if (is_eager_tensor(value)) {
      options.own_variables.emplace(name, from_tensorflow(value));
    } else {
      options.variables.emplace(name, nb::cast<const Mirror&>(value).variable);
    }
  }
  if (!runner.is_none()) {
    options.fallback = with_iterator_ops(fallback_through(runner), runner);
    options.fallback->ops = std::move(forced_ops);
  }
  const std::string_view bytes = view_of(graph_def);
  return PythonModel(without_gil([&] { return Model::from_graph_def(bytes, options); }));
}

}  // namespace

void bind_program(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Mirror>(module, "Mirror").def(nb::init<>());
  nb::enum_<Update>(module, "Update")
      .value("ADDS", Update::Adds)
      .value("ASSIGNS", Update::Assigns)
      .value("MAY_ASSIGN", Update::MayAssign)
      .value("OTHER", Update::Other);
  nb::class_<VariableUse>(module, "VariableUse")
      .def(nb::init<std::shared_ptr<Mirror>, int, std::optional<Update>, std::shared_ptr<Mirror>>(),
           "mirror"_a, "datatype"_a, "update"_a.none(), "readers"_a.none());
  nb::class_<StepOptions>(module, "StepOptions")
      .def(nb::init<int64_t, double, bool>(), "most_steps"_a, "seconds"_a, "keep_all"_a);
  nb::class_<Batches>(module, "Batches")
      .def(nb::init<const nb::list&, nb::handle, int64_t>(), "arrays"_a, "order"_a.none(),
           "batch_size"_a);
  nb::class_<Program>(module, "Program")
      .def(nb::init<const PythonModel&, std::vector<VariableUse>, nb::object, bool>(), "model"_a,
           "uses"_a, "assign_all"_a.none(), "exclusive"_a)
      .def("call", &Program::call)
      .def("run_batches", &Program::run_batches)
      .def("run_stream", &Program::run_stream);
  module.def("visiting", [] { return Visit::current() != nullptr; });
  module.def("before_fork", &Visit::before_fork);
  module.def("after_fork", &Visit::after_fork, "in_child"_a);
  module.def("probe_variables", &RawVariable::probe, "library"_a, "handle"_a);
  module.def("from_graph_def", &from_graph_def, "graph_def"_a, "inputs"_a, "outputs"_a, "targets"_a,
             "input_keys"_a, "output_keys"_a, "initializers"_a, "constants"_a, "variables"_a,
             "runner"_a.none(), "forced_ops"_a, "precision"_a, "keep"_a);
}

}  // namespace headrace::python
