#include "codegen/llvm/headroom.h"

#include <sys/mman.h>

#include <atomic>

#include "base/error.h"
#include "platform/pages.h"

namespace headrace::codegen {
namespace {

// Several times what compilations take, the first one's set-up of LLVM included.
constexpr size_t kBytesPerKernel = size_t{8} << 20;
constexpr size_t kBytesPerInstruction = size_t{8} << 10;
constexpr size_t kWasteWithoutHeap = 16;

constinit std::atomic<size_t> promised = 0;

bool can_map(size_t bytes) {
  char* start = platform::map_sparse_pages(bytes);
  if (start == nullptr) return false;
  munmap(start, bytes);
  return true;
}

}  // namespace

Headroom::Headroom(size_t instructions)
    : bytes_((kBytesPerKernel + instructions * kBytesPerInstruction) *
             (platform::thread_has_heap() ? 1 : kWasteWithoutHeap)) {
  const size_t total = promised += bytes_;
  if (can_map(total)) return;
  promised -= bytes_;
  fail(ErrorCode::ResourceExhausted,
       "compiling a kernel needs {} MB of free memory, which this process does not have",
       bytes_ >> 20);
}

Headroom::~Headroom() { promised -= bytes_; }

}  // namespace headrace::codegen
