#pragma once

// Checks a caller's inputs against a model's, and converts those that differ only in dtype.

#include <span>
#include <string_view>
#include <vector>

#include "engine/blueprint.h"

namespace headrace::engine {

/// Throws an error that lists the keys.
int find_input(const Blueprint& blueprint, std::string_view key);

/// The position of the trace to run, for a blueprint that has several. Throws if none fits.
size_t choose_trace(const Blueprint& blueprint, std::span<const Tensor> inputs);

/// Whether the inputs can be used as they are.
bool are_exact(const Blueprint& blueprint, std::span<const Tensor> inputs);
/// The inputs with the model's dtypes and with its defaults. Throws if one does not fit.
std::vector<Tensor> conformed(const Blueprint& blueprint, std::span<const Tensor> inputs,
                              bool checks_shapes);

}  // namespace headrace::engine
