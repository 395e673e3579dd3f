#pragma once

#include "kernels/support.h"

namespace headrace::kernels {

/// Shares `room` tokens in each row among several segments, such as a question and a passage. The
/// segments take turns to keep their next token, so lengths of 2, 9 and 9 with room for 9 become
/// 2, 4 and 3. Takes each segment's row splits, and gives how many tokens each of its rows keeps.
std::vector<Shape> round_robin_lengths(std::span<const Shape> splits, int64_t room);

}  // namespace headrace::kernels
