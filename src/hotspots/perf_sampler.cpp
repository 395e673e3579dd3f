#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <queue>

#include "base/error.h"
#include "hotspots/sampler.h"
#include "observe/text.h"

namespace headrace::hotspots {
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

/// The buffer into which the kernel writes the records of one CPU.
class Ring {
 public:
  /// Null if that much memory may not be locked.
  static std::unique_ptr<Ring> map(int fd, size_t bytes) {
    const size_t length = bytes + getpagesize();
    void* const memory = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? nullptr : std::make_unique<Ring>(memory, bytes);
  }
  Ring(void* memory, size_t bytes)
      : control_(static_cast<perf_event_mmap_page*>(memory)),
        data_(static_cast<const uint8_t*>(memory) + getpagesize(), bytes) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { munmap(control_, data_.size() + getpagesize()); }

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

[[noreturn]] void refuse(int error) {
  const std::string level(trimmed(read_text("/proc/sys/kernel/perf_event_paranoid")));
  const bool paranoid = leading_number(level) > 2;
  fail(ErrorCode::PermissionDenied, "perf_event_open: {}. {}", std::strerror(error),
       error == EMFILE ? "Raise the limit on open files (ulimit -n)"
       : paranoid      ? fmt::format("kernel.perf_event_paranoid is {}; allow it with `sysctl "
                                          "kernel.perf_event_paranoid=2`",
                                     level)
                       : "It needs kernel.perf_event_paranoid of 2 or less, a target of the same "
                         "user, and in a container `--cap-add PERFMON` or a seccomp profile that "
                         "allows it");
}

class PerfSampler final : public Sampler {
 public:
  PerfSampler(const Target& target, Recorder& recorder)
      : recorder_(recorder), period_(1.0 / recorder.recording().rate) {
    describe_event(target.launched);
    std::vector<std::pair<int, int>> threads;
    for (int pid : target.launched ? std::vector{target.pid} : family_of(target.pid)) {
      for (int tid : threads_of(pid)) threads.emplace_back(pid, tid);
    }
    // An event that children inherit can be mapped only if it is for one CPU.
    std::vector<std::vector<int>> by_cpu;
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); ++cpu) {
      std::vector<int> fds;
      for (const auto& [pid, tid] : threads) {
        if (Descriptor event = open_event(tid, cpu, pid == target.pid)) {
          fds.push_back(event.get());
          events_.push_back(std::move(event));
        }
      }
      if (!fds.empty()) by_cpu.push_back(std::move(fds));
    }
    if (by_cpu.empty()) refuse(ESRCH);
    map_rings(by_cpu);
    if (attributes_.exclude_kernel) {
      recorder_.recording().notes.emplace_back(
          "Time in the kernel is left out; `sysctl kernel.perf_event_paranoid=1` lets it be "
          "sampled.");
    }
    for (const auto& [pid, tid] : threads) {
      if (!target.launched && tid == pid) recorder_.reload(pid);
      recorder_.thread(pid, tid);
    }
  }

  double advance(double now) override {
    // Records are merged by time, since a library may be mapped on one CPU and sampled on another.
    const auto limit = static_cast<uint64_t>(now * 1e9);
    using Next = std::pair<uint64_t, Ring*>;
    std::priority_queue<Next, std::vector<Next>, std::greater<>> queue;
    for (const auto& ring : rings_) queue.emplace(ring->oldest(), ring.get());
    while (queue.top().first <= limit) {
      Ring* const ring = queue.top().second;
      queue.pop();
      read_record(RecordReader(ring->front(spare_)));
      ring->pop();
      queue.emplace(ring->oldest(), ring);
    }
    return now + gap_;
  }

 private:
  void describe_event(bool launched) {
    attributes_.size = sizeof attributes_;
    attributes_.type = PERF_TYPE_SOFTWARE;
    attributes_.config = PERF_COUNT_SW_CPU_CLOCK;
    attributes_.sample_period = static_cast<uint64_t>(period_ * 1e9);
    attributes_.sample_type =
        PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attributes_.sample_regs_user = perf_register_mask();
    attributes_.sample_stack_user = kStackBytes;
    attributes_.disabled = attributes_.enable_on_exec = launched ? 1 : 0;
    attributes_.inherit = attributes_.exclude_hv = attributes_.sample_id_all = 1;
    attributes_.mmap = attributes_.mmap2 = attributes_.task = 1;
    attributes_.comm = attributes_.comm_exec = 1;
    attributes_.use_clockid = 1;
    attributes_.clockid = CLOCK_MONOTONIC;
  }

  /// Empty if the thread has ended or the CPU is offline, or for a child that is not ours to see.
  Descriptor open_event(int tid, int cpu, bool required) {
    const auto open = [&] {
      return Descriptor(static_cast<int>(
          syscall(SYS_perf_event_open, &attributes_, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
    };
    Descriptor event = open();
    if (!event && errno == EACCES && events_.empty()) {
      attributes_.exclude_kernel = 1;
      event = open();
    }
    if (!event && errno != ESRCH && errno != ENODEV && (required || errno == EMFILE)) refuse(errno);
    return event;
  }

  void map_rings(const std::vector<std::vector<int>>& by_cpu) {
    constexpr size_t kMiB = size_t{1} << 20;
    size_t bytes = std::clamp(std::bit_floor(64 * kMiB / by_cpu.size()), kMiB / 2, 8 * kMiB);
    while (rings_.size() < by_cpu.size()) {
      if (auto ring = Ring::map(by_cpu[rings_.size()].front(), bytes)) {
        rings_.push_back(std::move(ring));
        continue;
      }
      rings_.clear();
      bytes /= 2;
      if (bytes < 4 * kStackBytes) {
        fail(ErrorCode::PermissionDenied,
             "perf_event_open: cannot lock memory for samples. Raise kernel.perf_event_mlock_kb "
             "or ulimit -l");
      }
    }
    for (const std::vector<int>& fds : by_cpu) {
      for (size_t i = 1; i < fds.size(); ++i) ioctl(fds[i], PERF_EVENT_IOC_SET_OUTPUT, fds.front());
    }
    const size_t capacity = bytes / kStackBytes;
    gap_ = std::min(0.05, period_ * static_cast<double>(capacity) / 4);
  }

  void read_record(RecordReader record) {
    const auto header = record.take<perf_event_header>();
    if (header.type == PERF_RECORD_LOST) {
      record.take<uint64_t>();
      recorder_.recording().lost_samples += record.take<int64_t>();
      // Mappings may have been lost with them.
      for (const auto& [pid, process] : recorder_.processes()) recorder_.reload(pid);
      return;
    }
    const int pid = record.take<int>();
    const int second = record.take<int>();  // A thread, or in a fork the parent.
    if (header.type == PERF_RECORD_SAMPLE) {
      read_sample(pid, second, header.misc, record);
    } else if (header.type == PERF_RECORD_MMAP2) {
      MappedRange range;
      range.begin = record.take<uint64_t>();
      range.end = range.begin + record.take<uint64_t>();
      range.offset = record.take<uint64_t>();
      record.bytes(8);  // The device.
      range.inode = record.take<uint64_t>();
      record.bytes(16);  // The inode's generation, the protection and the flags.
      range.path = record.text();
      recorder_.on_map(pid, range);
    } else if (header.type == PERF_RECORD_COMM) {
      if ((header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) recorder_.on_exec(pid, record.text());
      recorder_.thread(pid, second).name = record.text();
    } else if (header.type == PERF_RECORD_FORK) {
      if (pid != second) recorder_.on_fork(second, pid);
      recorder_.thread(pid, record.take<int>());
    }
  }

  void read_sample(int pid, int tid, uint16_t misc, RecordReader& record) {
    if (pid <= 0 || tid <= 0) return;  // Taken at the very end of an exit.
    Sample sample{pid, tid, 1e-9 * static_cast<double>(record.take<uint64_t>()), period_,
                  (misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL};
    if (record.take<uint64_t>() != PERF_SAMPLE_REGS_ABI_NONE) {
      std::array<uint64_t, 64> words{};
      for (int i = 0; i < std::popcount(perf_register_mask()); ++i)
        words[i] = record.take<uint64_t>();
      sample.registers = registers_from_perf(words);
    }
    const auto stack = record.bytes(record.take<uint64_t>());
    sample.stack = stack.first(std::min<size_t>(stack.size(), record.take<uint64_t>()));
    recorder_.on_sample(sample);
  }

  Recorder& recorder_;
  double period_, gap_ = 0;
  perf_event_attr attributes_{};
  std::vector<Descriptor> events_;
  std::vector<std::unique_ptr<Ring>> rings_;
  std::vector<uint8_t> spare_;
};

}  // namespace

std::unique_ptr<Sampler> make_perf_sampler(const Target& target, Recorder& recorder) {
  return std::make_unique<PerfSampler>(target, recorder);
}

}  // namespace headrace::hotspots
