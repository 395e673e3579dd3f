#include "base/spill.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "platform/pages.h"
#include "platform/process.h"

namespace headrace {
namespace {

constexpr size_t kSmallestSpilled = size_t{256} << 10;

struct Mapping {
  size_t bytes;
  void operator()(void* start) const { munmap(start, bytes); }
};

// A write past the limit would raise a signal.
bool may_grow_to(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

bool write_all(int descriptor, const Tensor& tensor, size_t offset) {
  for (size_t done = 0; done < tensor.bytes();) {
    const ssize_t written = pwrite(descriptor, static_cast<const char*>(tensor.raw()) + done,
                                   tensor.bytes() - done, static_cast<off_t>(offset + done));
    if (written <= 0) return false;
    done += written;
  }
  return true;
}

}  // namespace

// /tmp comes last, since many systems keep it in memory.
SpillFile::SpillFile() {
  for (const char* folder : {static_cast<const char*>(std::getenv("TMPDIR")), "/var/tmp", "/tmp"}) {
    if (folder != nullptr && descriptor_ < 0)
      descriptor_ = platform::open_unnamed(folder, O_RDWR | O_EXCL, 0600);
  }
}

SpillFile::~SpillFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Tensor SpillFile::spilled(const Tensor& tensor) {
  if (descriptor_ < 0 || !is_plain(tensor.dtype()) || tensor.bytes() < kSmallestSpilled ||
      !may_grow_to(end_ + tensor.bytes()))
    return tensor;
  void* start = write_all(descriptor_, tensor, end_)
                    ? mmap(nullptr, tensor.bytes(), PROT_READ, MAP_SHARED, descriptor_,
                           static_cast<off_t>(end_))
                    : MAP_FAILED;
  if (start == MAP_FAILED) {
    // The disk is probably full, so the part that was written is given back.
    [[maybe_unused]] const int status = ftruncate(descriptor_, static_cast<off_t>(end_));
    return tensor;
  }
  const size_t page = platform::page_size();
  end_ += (tensor.bytes() + page - 1) / page * page;
  return Tensor::borrow(tensor.dtype(), tensor.shape(), start, {start, Mapping{tensor.bytes()}});
}

void page_out(const Tensor& tensor) {
  if (const auto* mapping = std::get_deleter<Mapping>(tensor.owner()))
    platform::discard_pages(tensor.owner().get(), mapping->bytes);
}

}  // namespace headrace
