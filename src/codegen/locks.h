#pragma once

#include <mutex>
#include <shared_mutex>

namespace headrace::codegen {

/// The code generator's locks, in the order in which they are taken. `fork` waits for them all, so
/// that a child inherits no half-finished work.
struct Locks {
  std::shared_mutex building;  ///< Shared by the threads that are making or loading a kernel.
  std::mutex cache;
  std::mutex leaf;  ///< For short sections that take no other lock.
};

Locks& locks();

}  // namespace headrace::codegen
