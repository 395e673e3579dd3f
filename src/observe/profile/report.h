#pragma once

#include <string>

#include "observe/profile/collector.h"
#include "observe/profile/limits.h"

namespace headrace::observe {

std::string profile_text(const ProfileData& data, const Limits& limits, size_t top);
std::string profile_json(const ProfileData& data, const Limits& limits);
std::string profile_html(const ProfileData& data, const Limits& limits);
std::string profile_trace(const ProfileData& data);

}  // namespace headrace::observe
