#include "runtime/observer.h"

#include <chrono>

namespace headrace::runtime {

std::atomic<Observer*>& observer() {
  static std::atomic<Observer*> current = nullptr;
  return current;
}

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace headrace::runtime
