#pragma once

namespace headrace::data {

/// Keeps every `prefetch` from working ahead from now on, and waits a moment for those that are.
/// A process should call it before it exits. Iterators still work afterwards.
void stop_prefetching();

}  // namespace headrace::data
