#pragma once

#include <cstddef>
#include <memory>

namespace headrace {

inline constexpr size_t kAlignment = 64;

/// The most that one allocation may take: the machine's memory, or the process's limit if lower.
size_t memory_limit();
/// Lowers it further. For fuzzers, whose sanitiser rules out a limit on the address space.
void cap_memory_limit(size_t bytes);

/// Uninitialised memory aligned to kAlignment. A large block is mapped, asks for huge pages, and
/// returns to the system when freed. Throws ResourceExhausted.
std::shared_ptr<void> allocate(size_t bytes);

/// Has a small block from `allocate` give its pages to the system when it is freed, as a large one
/// does. It is for weights: the C library may keep tens of megabytes for each thread that read
/// some, and no trimming reaches those. Any other owner is left as it is.
void return_pages_when_freed(const std::shared_ptr<void>& owner);

/// As `allocate`, for a call's results, whose pages would otherwise fault in anew at each call. The
/// process keeps freed blocks of 2 to 32 MB, up to 64 MB in all.
std::shared_ptr<void> allocate_recycled(size_t bytes);
/// Returns those blocks to the system, and the spare ones of base/string_blocks.h.
void release_recycled();

/// Which side of a buffer touches an inaccessible page.
enum class Guard { None, Before, After };

/// HEADRACE_GUARD=before or after gives each buffer of a plan a guard page, for tests.
Guard guard_mode();
void set_guard_mode(Guard guard);

/// Memory filled with 0xFF between two inaccessible pages, flush against the one that `side` names.
std::shared_ptr<void> allocate_guarded(size_t bytes, Guard side);

}  // namespace headrace
