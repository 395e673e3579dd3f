#include "codegen/llvm/headroom.h"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "base/error.h"

namespace headrace::codegen {
namespace {

// Several times what compilations take, the first one's set-up of LLVM included.
constexpr size_t kBytesPerKernel = size_t{8} << 20;
constexpr size_t kBytesPerInstruction = size_t{8} << 10;
constexpr size_t kWasteWithoutHeap = 16;

constinit std::atomic<size_t> promised = 0;

/// A thread for which the C library could not reserve a heap gets a page for each allocation.
bool has_heap() {
  void* block = std::malloc(1);
  const bool is_small = block != nullptr && malloc_usable_size(block) < 1024;
  std::free(block);
  return is_small;
}

bool can_map(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return false;
  munmap(start, bytes);
  return true;
}

}  // namespace

Headroom::Headroom(size_t instructions)
    : bytes_((kBytesPerKernel + instructions * kBytesPerInstruction) *
             (has_heap() ? 1 : kWasteWithoutHeap)) {
  const size_t total = promised += bytes_;
  if (can_map(total)) return;
  promised -= bytes_;
  fail(ErrorCode::ResourceExhausted,
       "compiling a kernel needs {} MB of free memory, which this process does not have",
       bytes_ >> 20);
}

Headroom::~Headroom() { promised -= bytes_; }

}  // namespace headrace::codegen
