#include "kernels/interrupts.h"

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "kernels/support.h"

namespace headrace::kernels {
namespace {

constexpr std::chrono::milliseconds kPollInterval(20);

/// A routine's run on its own thread, which shares it with the caller. It is the routine's Workers.
class SideRun final : public Workers {
 public:
  SideRun(Routine routine, Inputs in, Outputs out) : routine_(std::move(routine)) {
    for (const Tensor& input : in) inputs_.push_back(input.clone());
    for (const Tensor& output : out) {
      outputs_.push_back(Tensor::empty(output.dtype(), output.shape()));
    }
  }

  void poll() override {
    if (abandoned_.load()) fail(ErrorCode::Cancelled, "the call was interrupted");
  }

  void run() {
    try {
      routine_(inputs_, outputs_, *this);
    } catch (...) {
      error_ = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    finished_ = true;
    if (abandoned_.load()) --abandoned_threads;
    finish_.notify_one();
  }

  /// Whether the run has finished, after waiting a little for it.
  bool wait() {
    std::unique_lock lock(mutex_);
    return finish_.wait_for(lock, kPollInterval, [&] { return finished_; });
  }

  void abandon() {
    const std::lock_guard lock(mutex_);
    if (!finished_) ++abandoned_threads;
    abandoned_.store(true);
  }

  /// Gives a finished run's results, or throws its error.
  void deliver(Outputs out) const {
    if (error_) std::rethrow_exception(error_);
    for (size_t i = 0; i < out.size(); ++i) copy_elements(out[i], 0, outputs_[i], 0, out[i].size());
  }

 private:
  Routine routine_;
  Tensors inputs_;
  Tensors outputs_;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable finish_;
  bool finished_ = false;
  std::atomic<bool> abandoned_{false};
};

thread_local SideRun* run_of_this_thread = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

/// Item `number` of each tensor, as a batch of one that shares its elements.
Tensors items_of(Inputs batches, int batch_rank, int64_t number) {
  Tensors items;
  for (const Tensor& batch : batches) {
    const Shape shape = joined({1}, subshape(batch.shape(), batch_rank, batch.rank()));
    const int64_t size = element_count(shape);
    items.push_back(elements_at(batch, number * size, size).reshaped(shape));
  }
  return items;
}

}  // namespace

Tensor elements_at(const Tensor& x, int64_t first, int64_t count) {
  return Tensor::borrow(x.dtype(), {count},
                        static_cast<char*>(x.raw()) + first * size_of(x.dtype()));
}

void run_abandonably(Routine routine, Inputs in, Outputs out, Workers& workers) {
  const auto side = std::make_shared<SideRun>(std::move(routine), in, out);
  std::thread thread;
  try {
    // A new thread inherits the caller's treatment of denormals.
    thread = std::thread([side] {
      run_of_this_thread = side.get();
      side->run();
    });
  } catch (const std::system_error&) {
    side->run();  // With no thread to be had, the answer matters more than Ctrl-C.
    side->deliver(out);
    return;
  }
  try {
    while (!side->wait()) workers.poll();
  } catch (...) {
    side->abandon();
    thread.detach();
    throw;
  }
  thread.join();
  side->deliver(out);
}

void run_batch_abandonably(const Routine& routine, Inputs in, Outputs out, int batch_rank,
                           double cycles, Workers& workers) {
  if (cycles < kCyclesWorthAbandoning) {
    routine(in, out, workers);
    return;
  }
  const int64_t count = element_count(subshape(in[0].shape(), 0, batch_rank));
  workers.parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      workers.poll();
      Tensors results = items_of(out, batch_rank, number);
      run_abandonably(routine, items_of(in, batch_rank, number), results, workers);
    }
  });
}

void throw_if_this_thread_is_abandoned() {
  if (run_of_this_thread != nullptr) run_of_this_thread->poll();
}

}  // namespace headrace::kernels
