#pragma once

#include <mutex>
#include <shared_mutex>

#include "base/fork.h"

namespace headrace::codegen {

/// The code generator's locks, in the order in which they are taken. `fork` waits for them all, so
/// that a child inherits no half-finished work.
struct Locks {
  /// Keeps out nothing but a `fork`.
  struct Building {
    static void lock_shared() { ForkDelay::begin(ForkDelay::Kind::Cooperative); }
    static void unlock_shared() { ForkDelay::end(ForkDelay::Kind::Cooperative); }
  };

  Building building;  ///< Shared by the threads that are making or loading a kernel.
  ForkSafe<> cache;
  ForkSafe<> leaf;  ///< For short sections that take no other lock.
};

inline Locks& locks() {
  // Never destroyed: kernels may be freed while the process exits.
  static auto* const instance = new Locks;
  return *instance;
}

}  // namespace headrace::codegen
