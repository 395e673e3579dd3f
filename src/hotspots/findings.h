#pragma once

#include <vector>

#include "hotspots/recording.h"
#include "observe/text.h"

namespace headrace::hotspots {

/// What keeps the target from using its cores well. Empty for a healthy program.
std::vector<observe::Finding> diagnose(const Recording& recording);

}  // namespace headrace::hotspots
