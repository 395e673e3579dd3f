#pragma once

namespace headrace {

/// Returns the process's free memory to the system when it is destroyed. The C library otherwise
/// keeps what was freed in small pieces. As a class's first member, it outlives all the others.
class MemoryReturner {
 public:
  MemoryReturner() = default;
  MemoryReturner(const MemoryReturner&) = delete;
  MemoryReturner& operator=(const MemoryReturner&) = delete;
  ~MemoryReturner();
};

}  // namespace headrace
