#pragma once

#include <span>
#include <string>

#include "serve/models/repository.h"

namespace headrace::serve {

/// The metrics in Prometheus's text format, under TensorFlow Serving's names. `strays` counts the
/// requests that named no known model.
std::string prometheus_text(std::span<const ModelReport> models, const Traffic& strays,
                            const BatchTotals& batches);

}  // namespace headrace::serve
