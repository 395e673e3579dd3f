#pragma once

#include <span>
#include <string>
#include <string_view>

namespace headrace::serve {

/// The answer to a ServerReflectionRequest, which is the same in versions v1 and v1alpha.
/// `services` are the full names to list.
std::string reflection_reply(std::string_view request, std::span<const std::string> services);

}  // namespace headrace::serve
