#pragma once

// A first request for a newcomer to try.

#include <optional>
#include <string>

#include "serve/models/version.h"

namespace headrace::serve {

/// The body of a REST predict request to the version's main signature, with made-up values. None if
/// none can be made up, or if JSON cannot hold them.
std::optional<std::string> example_request(const Version& version);

/// A shell command that sends it, or else asks for the model's metadata. `root` is the server's
/// URL.
std::string example_command(const std::string& root, const std::string& name,
                            const Version& version);

}  // namespace headrace::serve
