#pragma once

#include <functional>

#include "serve/models/version.h"

namespace headrace::serve {

/// Runs each request of the version's assets.extra/tf_serving_warmup_requests, if it has that file,
/// `repeats` times. Throws if the file is damaged or a request fails.
void run_warm_up_records(const Version& version, int repeats,
                         const std::function<bool()>& interrupted);

}  // namespace headrace::serve
