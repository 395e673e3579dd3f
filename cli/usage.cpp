#include "cli/usage.h"

#include <chrono>
#include <ctime>

namespace headrace::cli {

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace headrace::cli
