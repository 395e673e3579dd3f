#include "platform/pages.h"

#include <linux/membarrier.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace headrace::platform {
namespace {

char* map(size_t bytes, int flags) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<char*>(start);
}

/// An Arm core may keep instructions that it has already fetched, such as those of freed code at
/// the same address, until it passes a barrier. Flushing the caches puts one on the calling core
/// alone, so this has the kernel put one on every core that runs a thread of the process.
void refetch_on_all_cores() {
#if defined(__aarch64__)
  const auto ask = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
  // A process must register first. Linux before 4.16 refuses both, and has nothing better.
  if (!ask(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE) &&
      ask(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE)) {
    ask(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
  }
#endif
}

}  // namespace

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }
size_t physical_memory() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_size(); }

char* map_pages(size_t bytes) { return map(bytes, 0); }

char* map_sparse_pages(size_t bytes) {
  char* start = map(bytes, MAP_NORESERVE);
  // A page that is never written would take memory if it shared a huge page with one that is.
  if (start != nullptr) madvise(start, bytes, MADV_NOHUGEPAGE);
  return start;
}

void prefer_huge_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }
void discard_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }

bool make_executable(char* start, size_t bytes) {
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0) return false;
  __builtin___clear_cache(start, start + bytes);
  refetch_on_all_cores();
  return true;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

bool thread_has_heap() {
  void* block = std::malloc(1);
  const bool is_small = block != nullptr && malloc_usable_size(block) < 1024;
  std::free(block);
  return is_small;
}

}  // namespace headrace::platform
