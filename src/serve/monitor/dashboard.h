#pragma once

// The page at /, which shows what the server is doing.

#include <span>
#include <string>

#include "serve/models/repository.h"

namespace headrace::serve {

/// What the page shows. It asks for this again every second.
std::string dashboard_json(std::span<const ModelReport> models);
std::string dashboard_html(std::span<const ModelReport> models);

}  // namespace headrace::serve
