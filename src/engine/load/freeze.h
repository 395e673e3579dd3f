#pragma once

#include "engine/instance.h"

namespace headrace::engine {

/// The part of the model's graph that its outputs need, with constants for its variables. Its
/// placeholders and its ends are named after the model's keys.
formats::GraphDef frozen_graph(Instance& instance);

}  // namespace headrace::engine
