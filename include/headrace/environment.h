#pragma once

#include <vector>

#include "headrace/threads.h"

namespace headrace {

/// What `headrace env` shows: the processor, the vector instructions in use, and `thread_settings`.
std::vector<Setting> environment();

}  // namespace headrace
