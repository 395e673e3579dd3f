#pragma once

#include <cstdint>
#include <memory>

namespace headrace {

/// The elements of a tensor of `count` empty strings. Allocating and freeing a string costs several
/// times as much as most ops on it, so a large block is used again, and its strings keep the room
/// that they had.
std::shared_ptr<void> allocate_strings(int64_t count);

/// Frees the blocks that wait to be used again.
void release_spare_strings();

}  // namespace headrace
