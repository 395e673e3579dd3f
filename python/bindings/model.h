#pragma once

#include <vector>

#include "interpreter.h"

namespace headrace::python {

/// `headrace.Model`: a Model, and the Python objects that make its calls cheap.
class PythonModel {
 public:
  explicit PythonModel(Model model);

  const Model& model() const { return model_; }
  /// Takes any mapping from keys to array-like values, and returns a dict of NumPy arrays.
  nb::dict run(nb::handle inputs) const;

 private:
  size_t position_of(nb::handle key) const;

  Model model_;
  nb::dict positions_;
  std::vector<nb::str> output_keys_;
};

}  // namespace headrace::python
