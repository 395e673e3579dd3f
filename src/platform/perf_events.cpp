#include "platform/perf_events.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <queue>

#include "platform/kernel_files.h"
#include "platform/pages.h"

namespace headrace::platform {
namespace {

/// Takes the fields of a record in turn. Past its end they are zero.
class RecordReader {
 public:
  explicit RecordReader(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  std::span<const uint8_t> bytes(size_t count) {
    const auto taken = bytes_.first(std::min(count, bytes_.size()));
    bytes_ = bytes_.subspan(taken.size());
    return taken;
  }
  template <class T>
  T take() {
    T value{};
    const auto taken = bytes(sizeof value);
    if (taken.size() == sizeof value) std::memcpy(&value, taken.data(), sizeof value);
    return value;
  }
  std::string text() { return {bytes_.begin(), std::find(bytes_.begin(), bytes_.end(), 0)}; }

 private:
  std::span<const uint8_t> bytes_;
};

void read_sample(PerfListener::Sample sample, int register_count, RecordReader& record,
                 PerfListener& listener) {
  if (sample.pid <= 0 || sample.tid <= 0) return;  // Taken at the very end of an exit.
  sample.time = 1e-9 * static_cast<double>(record.take<uint64_t>());
  std::array<uint64_t, 64> words{};
  if (record.take<uint64_t>() != PERF_SAMPLE_REGS_ABI_NONE) {
    for (int i = 0; i < register_count; ++i) words[i] = record.take<uint64_t>();
    sample.registers = std::span(words).first(register_count);
  }
  const auto stack = record.bytes(record.take<uint64_t>());
  sample.stack = stack.first(std::min<size_t>(stack.size(), record.take<uint64_t>()));
  listener.on_sample(sample);
}

PerfListener::Mapping read_mapping(RecordReader& record) {
  PerfListener::Mapping mapping{};
  mapping.begin = record.take<uint64_t>();
  mapping.end = mapping.begin + record.take<uint64_t>();
  mapping.offset = record.take<uint64_t>();
  record.bytes(8);  // The device.
  mapping.inode = record.take<uint64_t>();
  record.bytes(16);  // The inode's generation, the protection and the flags.
  mapping.path = record.text();
  return mapping;
}

void read_record(RecordReader record, int register_count, PerfListener& listener) {
  const auto header = record.take<perf_event_header>();
  if (header.type == PERF_RECORD_LOST) {
    record.take<uint64_t>();
    listener.on_loss(record.take<int64_t>());
    return;
  }
  const int pid = record.take<int>();
  const int second = record.take<int>();  // A thread, or in a fork the parent.
  if (header.type == PERF_RECORD_SAMPLE) {
    const bool in_kernel = (header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    read_sample({.pid = pid, .tid = second, .in_kernel = in_kernel}, register_count, record,
                listener);
  } else if (header.type == PERF_RECORD_MMAP2) {
    listener.on_map(pid, read_mapping(record));
  } else if (header.type == PERF_RECORD_COMM) {
    listener.on_name(pid, second, record.text(), (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0);
  } else if (header.type == PERF_RECORD_FORK) {
    listener.on_start(second, pid, record.take<int>());
  }
}

}  // namespace

/// The buffer into which the kernel writes the records of one CPU.
class PerfEvents::Ring {
 public:
  /// Null if that much memory may not be locked.
  static std::unique_ptr<Ring> map(int fd, size_t bytes) {
    const size_t length = bytes + page_size();
    void* const memory = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? nullptr : std::make_unique<Ring>(memory, bytes);
  }
  Ring(void* memory, size_t bytes)
      : control_(static_cast<perf_event_mmap_page*>(memory)),
        data_(static_cast<const uint8_t*>(memory) + page_size(), bytes) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { munmap(control_, data_.size() + page_size()); }

  /// The time of the oldest record in nanoseconds, or the largest number if there is none.
  uint64_t oldest() const {
    if (std::atomic_ref(control_->data_head).load(std::memory_order_acquire) == tail_)
      return UINT64_MAX;
    // It follows the thread's numbers in a sample, and ends any other record.
    const auto header = at<perf_event_header>(0);
    return at<uint64_t>(header.type == PERF_RECORD_SAMPLE ? 16 : header.size - 8);
  }

  /// The oldest record, in place unless it wraps around.
  std::span<const uint8_t> front(std::vector<uint8_t>& spare) const {
    const size_t size = at<perf_event_header>(0).size;
    const auto rest = data_.subspan(tail_ % data_.size());
    if (size <= rest.size()) return rest.first(size);
    spare.resize(size);
    std::memcpy(spare.data(), rest.data(), rest.size());
    std::memcpy(spare.data() + rest.size(), data_.data(), size - rest.size());
    return spare;
  }

  void pop() {
    tail_ += at<perf_event_header>(0).size;
    std::atomic_ref(control_->data_tail).store(tail_, std::memory_order_release);
  }

 private:
  /// Records are aligned to eight bytes, so no field wraps around.
  template <class T>
  T at(size_t offset) const {
    return RecordReader(data_.subspan((tail_ + offset) % data_.size())).take<T>();
  }

  perf_event_mmap_page* control_;
  std::span<const uint8_t> data_;
  uint64_t tail_ = 0;
};

PerfEvents::PerfEvents(const Options& options) : options_(options) {}

PerfEvents::~PerfEvents() {
  for (const auto& [cpu, events] : events_by_cpu_) {
    for (const int event : events) close(event);
  }
}

int PerfEvents::open_event(int tid, int cpu) const {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_CPU_CLOCK;
  attributes.sample_period = static_cast<uint64_t>(options_.period * 1e9);
  attributes.sample_type =
      PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attributes.sample_regs_user = options_.register_mask;
  attributes.sample_stack_user = options_.stack_bytes;
  attributes.disabled = attributes.enable_on_exec = options_.starts_at_exec ? 1 : 0;
  attributes.exclude_kernel = samples_kernel_ ? 0 : 1;
  attributes.inherit = attributes.exclude_hv = attributes.sample_id_all = 1;
  attributes.mmap = attributes.mmap2 = attributes.task = 1;
  attributes.comm = attributes.comm_exec = 1;
  attributes.use_clockid = 1;
  attributes.clockid = CLOCK_MONOTONIC;
  return static_cast<int>(
      syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC));
}

// An event that children inherit can be mapped only if it is for one CPU.
int PerfEvents::watch(int tid) {
  const auto cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
  for (int cpu = 0; cpu < cpus; ++cpu) {
    int event = open_event(tid, cpu);
    if (event < 0 && errno == EACCES && is_empty()) {
      samples_kernel_ = false;
      event = open_event(tid, cpu);
    }
    if (event >= 0) {
      events_by_cpu_[cpu].push_back(event);
    } else if (errno != ENODEV) {  // That one says that the CPU is offline.
      return errno;
    }
  }
  return 0;
}

size_t PerfEvents::map_buffers() {
  constexpr size_t kMiB = size_t{1} << 20;
  const size_t least = std::max(size_t{4} * options_.stack_bytes, page_size());
  size_t bytes = std::clamp(std::bit_floor(64 * kMiB / events_by_cpu_.size()), kMiB / 2, 8 * kMiB);
  const auto map_all = [&] {
    rings_.clear();
    return std::ranges::all_of(events_by_cpu_, [&](const auto& cpu_and_events) {
      return rings_.emplace_back(Ring::map(cpu_and_events.second.front(), bytes)) != nullptr;
    });
  };
  while (!map_all()) {
    bytes /= 2;
    if (bytes < least) return 0;
  }
  for (const auto& [cpu, events] : events_by_cpu_) {
    for (size_t i = 1; i < events.size(); ++i)
      ioctl(events[i], PERF_EVENT_IOC_SET_OUTPUT, events.front());
  }
  return bytes / options_.stack_bytes;
}

// Records are merged by time, since a library may be mapped on one CPU and sampled on another.
void PerfEvents::read_until(double time, PerfListener& listener) {
  const auto limit = static_cast<uint64_t>(time * 1e9);
  using Next = std::pair<uint64_t, Ring*>;
  std::priority_queue<Next, std::vector<Next>, std::greater<>> queue;
  for (const auto& ring : rings_) queue.emplace(ring->oldest(), ring.get());
  while (queue.top().first <= limit) {
    Ring* const ring = queue.top().second;
    queue.pop();
    read_record(RecordReader(ring->front(spare_)), std::popcount(options_.register_mask), listener);
    ring->pop();
    queue.emplace(ring->oldest(), ring);
  }
}

int PerfEvents::paranoia() {
  return static_cast<int>(leading_number(contents("/proc/sys/kernel/perf_event_paranoid")));
}

}  // namespace headrace::platform
