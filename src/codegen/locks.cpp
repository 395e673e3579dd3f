#include "codegen/locks.h"

#include <pthread.h>

#include <new>

namespace headrace::codegen {
namespace {

void before_fork() {
  locks().building.lock();
  locks().cache.lock();
  locks().leaf.lock();
}

void in_parent() {
  locks().leaf.unlock();
  locks().cache.unlock();
  locks().building.unlock();
}

// The child's thread has another id, so it does not own the locks and may not release them.
void in_child() { new (&locks()) Locks; }

}  // namespace

Locks& locks() {
  // Never destroyed: kernels may be freed while the process exits.
  static Locks* const instance = [] {
    pthread_atfork(before_fork, in_parent, in_child);
    return new Locks;
  }();
  return *instance;
}

}  // namespace headrace::codegen
