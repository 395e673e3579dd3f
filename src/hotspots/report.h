#pragma once

#include <string>

#include "hotspots/recording.h"

namespace headrace::hotspots {

/// `top` limits the rows of each table.
std::string report_text(const Recording& recording, size_t top);
std::string report_json(const Recording& recording);
std::string report_html(const Recording& recording);
/// A line for each stack: its frames from the process inward, and its CPU time in microseconds.
std::string folded_stacks(const Recording& recording);

}  // namespace headrace::hotspots
