#include "base/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "base/spares.h"
#include "base/string_blocks.h"
#include "platform/pages.h"

namespace headrace {
namespace {

using platform::page_size;

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargestSpare = size_t{32} << 20;

[[noreturn]] void out_of_memory(size_t bytes) {
  fail(ErrorCode::ResourceExhausted, "cannot allocate {} bytes; this process may use {}", bytes,
       memory_limit());
}

size_t aligned(size_t value, size_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

char* map_pages(size_t bytes) {
  char* start = platform::map_pages(bytes);
  if (start == nullptr) out_of_memory(bytes);
  return start;
}

char* map_huge(size_t length) {
  char* block = map_pages(length + kHugePage);
  const auto address = reinterpret_cast<uintptr_t>(block);
  const size_t skipped = aligned(address, kHugePage) - address;
  if (skipped > 0) munmap(block, skipped);
  munmap(block + skipped + length, kHugePage - skipped);
  platform::prefer_huge_pages(block + skipped, length);
  return block + skipped;
}

std::atomic<size_t>& memory_cap() {
  static std::atomic<size_t> cap = platform::physical_memory();
  return cap;
}

/// Frees a block of the C library's heap.
struct HeapDeleter {
  void* block;
  size_t bytes;
  bool returns_pages = false;

  void operator()(void* start) const {
    if (returns_pages) {
      const auto address = reinterpret_cast<uintptr_t>(start);
      const size_t first = aligned(address, page_size());
      const size_t end = (address + bytes) / page_size() * page_size();
      if (first < end) platform::discard_pages(reinterpret_cast<void*>(first), end - first);
    }
    std::free(block);
  }
};

struct Mapping {
  explicit Mapping(size_t length) : start(map_huge(length)), bytes(length) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(start, bytes); }

  void* start;
  size_t bytes;
};

constinit Spares<Mapping> spares;

std::atomic<Guard>& guard_setting() {
  static std::atomic<Guard> setting = [] {
    const char* text = std::getenv("HEADRACE_GUARD");
    if (text == nullptr || *text == '\0') return Guard::None;
    return std::strcmp(text, "before") == 0 ? Guard::Before : Guard::After;
  }();
  return setting;
}

}  // namespace

size_t memory_limit() {
  const size_t most = memory_cap().load(std::memory_order_relaxed);
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 ? std::min<size_t>(most, limit.rlim_cur) : most;
}

void cap_memory_limit(size_t bytes) { memory_cap() = std::min(memory_cap().load(), bytes); }

std::shared_ptr<void> allocate(size_t bytes) {
  if (bytes < kHugePage) {
    // malloc's per-thread cache is much quicker than aligned_alloc for small blocks.
    void* block = std::malloc(bytes + kAlignment);
    if (block == nullptr) out_of_memory(bytes);
    void* start = block;
    size_t room = bytes + kAlignment;
    return {std::align(kAlignment, bytes, start, room), HeapDeleter{block, bytes}};
  }
  if (bytes > memory_limit()) out_of_memory(bytes);
  const size_t length = aligned(bytes, page_size());

  return {map_huge(length), [length](void* start) { munmap(start, length); }};
}

void return_pages_when_freed(const std::shared_ptr<void>& owner) {
  // Several threads may say so of one block at once.
  if (auto* deleter = std::get_deleter<HeapDeleter>(owner)) {
    std::atomic_ref(deleter->returns_pages).store(true, std::memory_order_relaxed);
  }
}

std::shared_ptr<void> allocate_recycled(size_t bytes) {
  if (bytes < kHugePage || bytes > kLargestSpare) return allocate(bytes);
  const size_t length = aligned(bytes, page_size());
  std::unique_ptr<Mapping> spare =
      spares.take([length](const Mapping& mapping) { return mapping.bytes == length; });
  Mapping* mapping = spare ? spare.release() : new Mapping(length);
  return {mapping->start, [mapping](void*) { spares.give(std::unique_ptr<Mapping>(mapping)); }};
}

void release_recycled() {
  spares.clear();
  release_spare_strings();
}

Guard guard_mode() { return guard_setting().load(std::memory_order_relaxed); }
void set_guard_mode(Guard guard) { guard_setting() = guard; }

std::shared_ptr<void> allocate_guarded(size_t bytes, Guard side) {
  if (bytes > memory_limit()) out_of_memory(bytes);
  const size_t page = page_size();
  const size_t inner = aligned(bytes, page);
  char* block = map_pages(inner + 2 * page);
  std::memset(block + page, 0xFF, inner);
  mprotect(block, page, PROT_NONE);
  mprotect(block + page + inner, page, PROT_NONE);
  char* start = block + page + (side == Guard::After ? inner - bytes : 0);
  return {start, [=](void*) { munmap(block, inner + 2 * page); }};
}

}  // namespace headrace
