#pragma once

// A model and its variables as bytes, for sending to another process.

#include "engine/instance.h"

namespace headrace::engine {

std::string archive(Instance& instance);
std::shared_ptr<Instance> unarchive(std::string_view bytes, std::optional<Fallback> fallback);

}  // namespace headrace::engine
