#include "runtime/job.h"

#include <algorithm>
#include <memory>

#include "headrace/error.h"

namespace headrace::runtime {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

/// A chunk is worth a claim (about 2 µs), and short enough for a prompt interrupt (about 10 ms).
constexpr double kLeastChunkCycles = 6e3;
constexpr double kMostChunkCycles = 3e7;

constexpr int kShareBits = 16;  // Of a header. The rest is the job's number.
constexpr int64_t kMaxUnits = 255;

/// A share's state: the units [front, back) are unclaimed. 47 bits number the jobs of a decade.
struct State {
  uint64_t number;
  bool owned;
  int64_t front, back;

  static State unpack(uint64_t bits) {
    return {bits >> 17, (bits >> 16 & 1) != 0, static_cast<int64_t>(bits >> 8 & kMaxUnits),
            static_cast<int64_t>(bits & kMaxUnits)};
  }
  uint64_t pack() const {
    return number << 17 | static_cast<uint64_t>(int64_t{owned} << 16 | front << 8 | back);
  }
};

int64_t divide_up(int64_t a, int64_t b) { return b == 1 ? a : (a + b - 1) / b; }

/// Where a share lies in the range. It is claimed in units, so that its state fits one word.
struct Extent {
  int64_t first, size, unit;

  Extent(const Job::View& view, int share) {
    const int64_t even = view.count / view.shares;
    const int64_t spare = view.count % view.shares;
    first = share * even + std::min<int64_t>(share, spare);
    size = even + (share < spare ? 1 : 0);
    unit = std::max<int64_t>(1, divide_up(size, kMaxUnits));
  }
  int64_t item(int64_t units) const { return first + std::min(size, units * unit); }
  State current(uint64_t bits, uint64_t number) const {
    const State state = State::unpack(bits);
    return state.number < number ? State{number, false, 0, divide_up(size, unit)} : state;
  }
};

}  // namespace

Job::View Job::start(const Workers& team, int shares, int64_t count, double cycles, RangeFn body) {
  const auto items_in = [&](double total) {
    return static_cast<int64_t>(std::clamp(total / cycles, 1.0, static_cast<double>(count)));
  };
  const View view{(header_.load(kRelaxed) >> kShareBits) + 1,
                  shares,
                  count,
                  items_in(kLeastChunkCycles),
                  items_in(kMostChunkCycles),
                  &team};
  awaited_ += count;
  std::construct_at(&body_, body);
  count_.store(count, kRelaxed);
  least_.store(view.least, kRelaxed);
  most_.store(view.most, kRelaxed);
  team_.store(&team, kRelaxed);
  skip_from_.store(kNever, kRelaxed);
  header_.store(view.number << kShareBits | static_cast<uint64_t>(shares));
  return view;
}

Job::View Job::view(uint64_t header) const {
  return {header >> kShareBits,  static_cast<int>(header & ((1U << kShareBits) - 1)),
          count_.load(kRelaxed), least_.load(kRelaxed),
          most_.load(kRelaxed),  team_.load(kRelaxed)};
}

bool Job::join(const View& view, int share) {
  const Extent extent(view, share);
  std::atomic<uint64_t>& word = shares_[share].state;
  uint64_t bits = word.load(kRelaxed);
  while (true) {
    State state = extent.current(bits, view.number);
    if (state.number != view.number || state.owned) return false;
    state.owned = true;
    if (word.compare_exchange_weak(bits, state.pack())) return true;
  }
}

Job::Chunk Job::claim(const View& view, int share, End end) {
  const Extent extent(view, share);
  std::atomic<uint64_t>& word = shares_[share].state;
  uint64_t bits = word.load(kRelaxed);
  while (true) {
    State state = extent.current(bits, view.number);
    const int64_t left = state.back - state.front;
    if (state.number != view.number || left == 0) return {};
    const int64_t least = divide_up(view.least, extent.unit);
    int64_t units = std::max(least, std::min((left + 1) / 2, divide_up(view.most, extent.unit)));
    if (left - units < least) units = left;
    const int64_t from = end == End::Front ? state.front : state.back - units;
    if (end == End::Front) {
      state.front += units;
    } else {
      state.back -= units;
    }
    if (word.compare_exchange_weak(bits, state.pack())) {
      return {extent.item(from), extent.item(from + units)};
    }
  }
}

// Chunks before a failed one still run, so the error does not depend on how the range was cut. A
// cancellation ranks last, because it may be the echo of an interrupt's own error.
void Job::run(Chunk chunk) {
  if (chunk.begin >= skip_from_.load(kRelaxed)) return;
  try {
    body_(chunk.begin, chunk.end);
  } catch (const Error& error) {
    record_error(error.code() == ErrorCode::Cancelled ? kNever : chunk.begin);
  } catch (...) {
    record_error(chunk.begin);
  }
}

void Job::record_error(int64_t position) {
  const std::lock_guard lock(error_mutex_);
  skip_from_.store(position == kNever ? 0 : std::min(position, skip_from_.load()));
  if (error_ && error_position_ <= position) return;
  error_ = std::current_exception();
  error_position_ = position;
}

void Job::poll(Workers& team) {
  if (skip_from_.load(kRelaxed) == 0) return;
  try {
    team.poll();
  } catch (...) {
    record_error(0);
  }
}

void Job::lead(const View& view, Workers& team) {
  for (int step = 0; step < view.shares; ++step) {
    const int share = step == 0 ? 0 : view.shares - step;
    while (share == 0 || !finished()) {
      const Chunk chunk = claim(view, share, share == 0 ? End::Front : End::Back);
      if (chunk.size() == 0) break;
      poll(team);
      run(chunk);
      awaited_ -= chunk.size();
    }
  }
}

void Job::help(const View& view, int share, const std::atomic<int>& permitted, int rank) {
  for (int step = 0; step < view.shares; ++step) {
    const int victim = share + step - (share + step < view.shares ? 0 : view.shares);
    int64_t items = 0;
    while (rank < permitted.load(kRelaxed)) {
      const Chunk chunk = claim(view, victim, step == 0 ? End::Front : End::Back);
      if (chunk.size() == 0) break;
      run(chunk);
      items += chunk.size();
    }
    if (items > 0) report(items);
    if (header_.load(kRelaxed) >> kShareBits != view.number) return;
  }
}

void Job::report(int64_t items) {
  helped_.fetch_add(items);
  if (owner_asleep_.load() != 0 && owner_asleep_.exchange(0) != 0) wake(owner_asleep_);
}

void Job::sleep(int64_t timeout) {
  owner_asleep_.store(1);
  if (helped_.load() != awaited_) sleep_for(owner_asleep_, 1, timeout);
  owner_asleep_.store(0);
}

void Job::release() {
  if (!error_) {
    reserved_.store(false, std::memory_order_release);
    return;
  }
  const std::exception_ptr error = *error_;
  error_.reset();
  reserved_.store(false, std::memory_order_release);
  std::rethrow_exception(error);
}

void Job::abandon() {
  if (!reserved_.load()) return;
  header_.store(header_.load() >> kShareBits << kShareBits);
  awaited_ = helped_.load();
  owner_asleep_.store(0);
  std::construct_at(&error_mutex_);
  std::construct_at(&error_);
  reserved_.store(false);
}

}  // namespace headrace::runtime
