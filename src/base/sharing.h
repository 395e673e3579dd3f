#pragma once

namespace headrace {

/// Work of fewer cycles than this is not worth a word to the pool. The runtime keeps such a kernel
/// on the calling thread, and the compiler's cost model counts on that.
inline constexpr double kLeastSharedCycles = 6000;

}  // namespace headrace
