#include "serve/models/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "headrace/threads.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"

namespace headrace::serve {
namespace {

using std::chrono::nanoseconds;

// The network thread does the waiting work itself if all of it should take no longer than this.
constexpr nanoseconds kQuickWork = std::chrono::microseconds(500);
// A longer batch would gain little, and would keep its first request waiting for its last.
constexpr nanoseconds kLongestBatch = std::chrono::milliseconds(100);

thread_local bool is_scheduler_thread = false;

/// Counts a thread against the budget while it reads and writes requests too, and not only inside
/// a model. Numbers keep their denormals, which a Team alone would flush.
class PlaceInBudget {
 public:
  PlaceInBudget() { runtime::set_float_mode(float_mode_); }

 private:
  uint64_t float_mode_ = runtime::float_mode();
  runtime::Team team_;
};

void run_alone(const Job& job) {
  const Time start = Clock::now();
  Status status = job.exchange->reason_to_stop(start);
  Tensors outputs;
  if (status.ok()) {
    status = status_of([&] {
      const LayerTimes::Sample sample(job.endpoint->layer_times, start);
      outputs = job.endpoint->run(job.inputs,
                                  [&] { return !job.exchange->reason_to_stop(Clock::now()).ok(); });
    });
  }
  const Time end = Clock::now();
  if (status.code == Code::Cancelled && end >= job.exchange->deadline) status = deadline_passed();
  job.done(status, outputs, end - start);
}

/// False if the call fails, in which case no job has been answered.
template <class Batch>
bool run_together(const Batch& batch) {
  const Endpoint& endpoint = *batch.front().endpoint;
  const auto all_have_gone = [&] {
    const Time now = Clock::now();
    return std::ranges::none_of(
        batch, [&](const Job& job) { return job.exchange->reason_to_stop(now).ok(); });
  };
  const Time start = Clock::now();
  std::vector<Tensors> parts;
  const Status status = status_of([&] {
    std::vector<const Tensors*> inputs;
    inputs.reserve(batch.size());
    for (const Job& job : batch) inputs.push_back(&job.inputs);
    const LayerTimes::Sample sample(endpoint.layer_times, start);
    const Tensors outputs = endpoint.run(joined_rows(inputs), all_have_gone);
    int64_t first = 0;
    for (const auto& job : batch) {
      parts.push_back(some_rows(outputs, first, job.rows));
      first += job.rows;
    }
  });
  if (!status.ok()) return false;
  const Duration time = Clock::now() - start;
  auto part = parts.begin();
  for (const Job& job : batch) job.done(status, *part++, time);
  return true;
}

/// A call that had to compile says little about the next, so no one call raises the average much.
void note_cost(const Endpoint& endpoint, nanoseconds cost) {
  const int64_t usual = endpoint.usual_cost;
  endpoint.last_cost = cost.count();
  endpoint.usual_cost =
      std::max<int64_t>(usual + (std::min(cost.count(), 4 * usual) - usual) / 8, 8);
}

}  // namespace

Time Scheduler::Queue::ready_time() const {
  if (jobs.empty()) return Time::max();
  const BatchingRules& rules = endpoint->batching;
  if (running >= rules.most_running) return Time::max();
  const bool awaits_more =
      rules.wait.count() > 0 && endpoint->joins_requests && rows < rules.most_rows;
  return awaits_more ? jobs.front().since + rules.wait : Time::min();
}

void Scheduler::Queue::move_job(Batch::iterator job, Batch& batch) {
  rows -= std::max<int64_t>(job->rows, 1);
  batch.splice(batch.end(), jobs, job);
}

Scheduler::Scheduler(const Limits& limits)
    : most_queued_(limits.queued_requests), most_running_(threads()) {
  for (int i = 0; i < most_running_; ++i) threads_.emplace_back([this] { work(); });
}

Scheduler::~Scheduler() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Scheduler::submit(Job job) {
  Batch fresh;
  const int64_t rows = rows_of(job.inputs);
  const Waiting& waiting = fresh.emplace_back(Waiting{std::move(job), Clock::now(), rows});
  const Endpoint* endpoint = waiting.endpoint.get();
  const Time now = waiting.since;
  Batch dropped;
  Status status;
  {
    const Lock lock(mutex_);
    auto queue = std::ranges::find(queues_, endpoint, &Queue::endpoint);
    if (queue == queues_.end()) queue = queues_.insert(queue, {endpoint});
    status = admission(*queue, waiting, dropped);
    if (status.ok()) {
      queue->rows += std::max<int64_t>(rows, 1);
      queue->jobs.splice(queue->jobs.end(), fresh);
    } else if (queue->jobs.empty() && queue->running == 0) {
      queues_.erase(queue);
    }
  }
  for (const Job& gone : dropped) gone.done(gone.exchange->reason_to_stop(now), {}, {});
  if (!status.ok()) waiting.done(status, {}, {});
}

Status Scheduler::admission(Queue& queue, const Waiting& job, Batch& dropped) const {
  const BatchingRules& rules = queue.endpoint->batching;
  if (job.rows > rules.largest_request) {
    return {Code::InvalidArgument, fmt::format("the request has {} rows, but max_batch_size is {}",
                                               job.rows, rules.largest_request)};
  }
  // Deadlines mostly pass in order, so the jobs that nobody waits for gather at the front.
  while (!queue.jobs.empty() && !queue.jobs.front().exchange->reason_to_stop(job.since).ok())
    queue.move_job(queue.jobs.begin(), dropped);
  const int64_t waiting = std::ssize(queue.jobs);
  if (rules.is_from_file ? queue.rows + std::max<int64_t>(job.rows, 1) > rules.most_queued_rows
                         : waiting >= most_queued_)
    return {Code::Unavailable, "the model's queue is full; try again later"};
  // A request that starts just before its deadline takes time from others, and still fails.
  const nanoseconds wait(waiting / std::min<int64_t>(most_running_, rules.most_running) *
                         queue.endpoint->usual_cost);
  if (wait.count() > 0 && wait > (job.exchange->deadline - job.since) / 4 * 3)
    return {Code::Unavailable, "the model's queue is too long for the request's deadline"};
  return {};
}

bool Scheduler::defer(std::function<void()> work) {
  const Lock lock(mutex_);
  if (std::ssize(deferred_) >= most_queued_) return false;
  deferred_.push_back(std::move(work));
  return true;
}

bool Scheduler::is_working() { return is_scheduler_thread; }

bool Scheduler::is_quick() {
  const Lock lock(mutex_);
  return has_only_quick_work();
}

void Scheduler::work_while_quick() {
  Lock lock(mutex_);
  while (has_only_quick_work() && step(lock)) {
  }
}

void Scheduler::hand_over() {
  Lock lock(mutex_);
  if (running_ == most_running_ || next_start() == Time::max()) return;
  lock.unlock();
  news_.notify_one();
}

BatchTotals Scheduler::totals() const {
  const Lock lock(mutex_);
  return totals_;
}

bool Scheduler::has_only_quick_work() const {
  if (running_ > 0 || !deferred_.empty() || queues_.empty()) return false;
  int64_t cost = 0;
  for (const Queue& queue : queues_)
    cost += std::ssize(queue.jobs) *
            std::max<int64_t>(queue.endpoint->last_cost, queue.endpoint->usual_cost);
  return cost <= kQuickWork.count();
}

Time Scheduler::next_start() const {
  Time first = deferred_.empty() ? Time::max() : Time::min();
  for (const Queue& queue : queues_) first = std::min(first, queue.ready_time());
  return first;
}

void Scheduler::work() {
  is_scheduler_thread = true;
  Lock lock(mutex_);
  while (!is_stopping_) {
    if (step(lock)) continue;
    const Time start = running_ < most_running_ ? next_start() : Time::max();
    if (start == Time::max()) {
      news_.wait(lock);
    } else {
      news_.wait_until(lock, start);
    }
  }
}

bool Scheduler::step(Lock& lock) {
  if (running_ == most_running_) return false;
  const Time now = Clock::now();
  const auto queue =
      std::ranges::find_if(queues_, [&](const Queue& each) { return each.ready_time() <= now; });
  if (queue == queues_.end() && deferred_.empty()) return false;
  ++running_;
  is_turn_of_deferred_ = !deferred_.empty() && (queue == queues_.end() || !is_turn_of_deferred_);
  if (is_turn_of_deferred_) {
    std::function<void()> work = std::move(deferred_.front());
    deferred_.pop_front();
    share_the_rest();
    lock.unlock();
    {
      const PlaceInBudget place;
      std::exchange(work, nullptr)();
    }
    lock.lock();
  } else {
    queues_.splice(queues_.end(), queues_, queue);
    run_next_batch(queue, lock);
  }
  --running_;
  return true;
}

void Scheduler::share_the_rest() {
  if (is_scheduler_thread && running_ < most_running_ && next_start() != Time::max())
    news_.notify_one();
}

void Scheduler::run_next_batch(std::list<Queue>::iterator queue, Lock& lock) {
  Batch batch;
  queue->move_job(queue->jobs.begin(), batch);
  ++queue->running;
  // The queue is known by this address, so the version must live until the queue has gone.
  const EndpointPtr endpoint = batch.front().endpoint;
  const int64_t first_rows = batch.front().rows;
  if (first_rows > 0 && first_rows < endpoint->batching.most_rows &&
      (!queue->jobs.empty() || endpoint->batching.wait.count() > 0)) {
    lock.unlock();
    bool can_join = false;
    status_of([&] { can_join = endpoint->can_join(batch.front().inputs); });
    lock.lock();
    if (can_join) gather(*queue, batch);
  }
  const Time start = Clock::now();
  int64_t rows = 0;
  for (const Waiting& job : batch) {
    totals_.queuing_latency.add(microseconds_of(start - job.since));
    rows += std::max<int64_t>(job.rows, 1);
  }
  totals_.sizes.add(static_cast<double>(rows));
  share_the_rest();
  lock.unlock();
  {
    const PlaceInBudget place;
    const bool is_wanted = batch.front().exchange->reason_to_stop(start).ok();
    // If a batch fails, each of its requests runs again alone, so that only the bad ones fail.
    if (batch.size() == 1 || !run_together(batch)) std::ranges::for_each(batch, run_alone);
    if (is_wanted) note_cost(*endpoint, (Clock::now() - start) / batch.size());
    batch.clear();
  }
  lock.lock();
  if (--queue->running == 0 && queue->jobs.empty()) queues_.erase(queue);
}

void Scheduler::gather(Queue& queue, Batch& batch) {
  const Waiting& first = batch.front();
  const BatchingRules& rules = queue.endpoint->batching;
  const int64_t most_jobs =
      rules.is_from_file ? INT64_MAX : kLongestBatch.count() / queue.endpoint->usual_cost;
  const Time now = Clock::now();
  int64_t room = rules.most_rows - first.rows;
  for (auto next = queue.jobs.begin();
       next != queue.jobs.end() && room > 0 && std::ssize(batch) < most_jobs;) {
    const auto job = next++;
    if (job->rows == 0 || job->rows > room || !have_like_rows(first.inputs, job->inputs) ||
        !job->exchange->reason_to_stop(now).ok())
      continue;
    room -= job->rows;
    queue.move_job(job, batch);
  }
}

}  // namespace headrace::serve
