#include "model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "fallback.h"
#include "module.h"

#include <algorithm>

namespace headrace::python {
namespace {

using Names = std::optional<std::vector<std::string>>;

PythonModel load(const std::filesystem::path& path, std::string signature, Names tags, Names inputs,
                 Names outputs, int threads, bool fallback, bool follow_links,
                 const std::string& precision, std::vector<std::string> keep) {
  const LoadOptions options = {
      .signature = std::move(signature),
      .tags = std::move(tags),
      .inputs = std::move(inputs),
      .outputs = std::move(outputs),
      .threads = threads,
      .fallback = fallback ? std::optional(fallback_for_files()) : std::nullopt,
      .follow_links = follow_links,
      .precision = parse_precision(precision),
      .keep = std::move(keep)};
  return PythonModel(without_gil([&] { return Model(path, options); }));
}

nb::object shape_tuple(const std::optional<Shape>& shape) {
  if (!shape) return nb::none();
  nb::list extents;
  for (const int64_t extent : *shape) extents.append(extent < 0 ? nb::none() : nb::cast(extent));
  return nb::tuple(extents);
}

nb::dict describe(const std::vector<TensorSpec>& specs) {
  const nb::object make = nb::module_::import_("headrace._types").attr("TensorSpec");
  nb::dict result;
  for (const TensorSpec& spec : specs) {
    result[readable(spec.name)] =
        make(spec.dtype ? numpy_dtype(*spec.dtype) : nb::none(), shape_tuple(spec.shape));
  }
  return result;
}

nb::list signature_names(const PythonModel& self) {
  nb::list names;
  for (const std::string& name : self.model().signature_names()) names.append(readable(name));
  return names;
}

// It takes a position, since a name in a file need not be valid text.
PythonModel signature_at(const PythonModel& self, size_t position) {
  const Model& model = self.model();
  return PythonModel(
      without_gil([&] { return model.signature(model.signature_names().at(position)); }));
}

nb::tuple pickled(const PythonModel& self) {
  const std::string bytes = without_gil([&] { return self.model().serialize(); });
  return nb::make_tuple(nb::bytes(bytes.data(), bytes.size()),
                        !self.model().fallback_ops().empty());
}

void unpickle(PythonModel* self, const nb::tuple& state) {
  const auto bytes = nb::cast<nb::bytes>(state[0]);
  const std::string_view view = view_of(bytes);
  std::optional<Fallback> fallback;
  if (nb::cast<bool>(state[1])) fallback = fallback_for_files();
  new (self) PythonModel(without_gil([&] { return Model::deserialize(view, fallback); }));
}

}  // namespace

PythonModel::PythonModel(Model model) : model_(std::move(model)) {
  for (const TensorSpec& spec : model_.inputs()) {
    positions_[readable(spec.name)] = model_.input_index(spec.name);
  }
  for (const TensorSpec& spec : model_.outputs()) output_keys_.push_back(readable(spec.name));
}

size_t PythonModel::position_of(nb::handle key) const {
  if (!nb::isinstance<nb::str>(key)) {
    throw Error(ErrorCode::InvalidArgument,
                std::string("an input's key must be a str, not ") + nb::repr(key).c_str());
  }
  if (PyObject* known = PyDict_GetItem(positions_.ptr(), key.ptr())) return PyLong_AsSize_t(known);
  const nb::object text = key.attr("encode")("utf-8", "backslashreplace");
  return model_.input_index(view_of(nb::borrow<nb::bytes>(text)));
}

nb::dict PythonModel::run(nb::handle inputs) const {
  if (!nb::isinstance<nb::dict>(inputs)) {
    if (nb::hasattr(inputs, "keys")) return run(nb::dict().type()(inputs));
    throw Error(ErrorCode::InvalidArgument,
                std::string("inputs are given by name, in a dict or as keywords, not as a ") +
                    Py_TYPE(inputs.ptr())->tp_name + "; this model's inputs are " +
                    nb::repr(positions_.keys()).c_str());
  }
  const std::vector<TensorSpec>& specs = model_.inputs();
  std::vector<Tensor> tensors(specs.size() + output_keys_.size());
  std::vector<nb::object> keepers(specs.size());
  for (const auto [key, value] : nb::borrow<nb::dict>(inputs)) {
    const size_t i = position_of(key);
    // Where a signature has two keys for one tensor the later counts, as in TensorFlow.
    if (tensors[i].defined() &&
        std::ranges::count(specs, specs[i].tensor, &TensorSpec::tensor) == 1) {
      throw Error(ErrorCode::InvalidArgument, "input \"" + specs[i].name + "\" is given twice");
    }
    Borrowed input = from_numpy(nb::borrow(value), specs[i].dtype, specs[i].name);
    tensors[i] = std::move(input.tensor);
    keepers[i] = std::move(input.keeper);
  }

  const std::span<Tensor> outputs = std::span(tensors).subspan(specs.size());
  Signals signals;
  without_gil([&] { signals.run(model_, std::span(tensors).first(specs.size()), outputs); });

  nb::dict results;
  for (size_t i = 0; i < outputs.size(); ++i) results[output_keys_[i]] = to_numpy(outputs[i]);
  return results;
}

void bind_model(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PythonModel>(module, "Model", nb::is_weak_referenceable(),
                          "A loaded model. Any number of threads may call it at once.")
      .def("run", &PythonModel::run, "inputs"_a.none(),
           "Runs the model on a mapping of inputs, and returns a dict of NumPy arrays.")
      .def(
          "__call__",
          [](const PythonModel& self, const nb::args& positional, const nb::kwargs& inputs) {
            if (positional.empty()) return self.run(inputs);
            if (positional.size() == 1 && inputs.empty()) return self.run(positional[0]);
            return self.run(positional);
          },
          "The same as `run`, with the inputs as keywords.")
      .def_prop_ro(
          "inputs", [](const PythonModel& self) { return describe(self.model().inputs()); },
          "The dtype and shape of each input, by key.")
      .def_prop_ro(
          "outputs", [](const PythonModel& self) { return describe(self.model().outputs()); },
          "The dtype and shape of each output, by key.")
      .def_prop_ro(
          "signatures",
          [](nb::pointer_and_handle<PythonModel> self) {
            return nb::module_::import_("headrace._signatures").attr("Signatures")(self.h);
          },
          "A Model for each signature, by name, on the same weights, variables and tables.")
      .def_prop_ro(
          "reduced_layers",
          [](const PythonModel& self) {
            nb::list names;
            for (const std::string& name : self.model().reduced_layers())
              names.append(readable(name));
            return names;
          },
          "The nodes that the calls so far have run in the precision that was asked for.")
      .def(
          "save_checkpoint",
          [](const PythonModel& self, const std::filesystem::path& prefix) {
            without_gil([&] { self.model().save_checkpoint(prefix); });
          },
          "prefix"_a, "Writes the variables as a checkpoint that TensorFlow restores.")
      .def("__repr__",
           [](const PythonModel& self) {
             return nb::str("<headrace.Model {} -> {}>")
                 .format(describe(self.model().inputs()).keys(),
                         describe(self.model().outputs()).keys());
           })
      .def("__getstate__", &pickled)
      .def("__setstate__", &unpickle)
      .attr("__module__") = "headrace";
  module.def("load", &load, "path"_a, "signature"_a, "tags"_a.none(), "inputs"_a.none(),
             "outputs"_a.none(), "threads"_a, "fallback"_a, "follow_links"_a, "precision"_a,
             "keep"_a);
  module.def("check_precision", [](const std::string& name) { parse_precision(name); });
  module.def("signature_names", &signature_names);
  module.def("signature_at", &signature_at);
  module.def("fallback_ops", [](const PythonModel& model) { return model.model().fallback_ops(); });
  module.def("reset_random",
             [](const PythonModel& model) { without_gil([&] { model.model().reset_random(); }); });
}

}  // namespace headrace::python
