#include "base/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace headrace {
namespace {

/// Whether `check` holds in the child of a fork. A child that hangs is ended by an alarm.
template <class Check>
bool holds_in_child(const Check& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Threads that repeat some work for as long as this lives.
class Repeating {
 public:
  template <class Work>
  Repeating(int count, const Work& work) {
    for (int i = 0; i < count; ++i) {
      threads_.emplace_back([this, work] {
        while (!stop_) work();
      });
    }
  }
  ~Repeating() {
    stop_ = true;
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  std::atomic<bool> stop_ = false;
  std::vector<std::thread> threads_;
};

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

TEST(Fork, WaitsForASafeMutexThatIsAlwaysInDemand) {
  ForkSafe<> mutex;
  int halves = 0;
  const auto add_whole = [&] {
    const std::lock_guard lock(mutex);
    ++halves;
    nap();
    return ++halves % 2 == 0;
  };
  const Repeating others(3, add_whole);
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(holds_in_child(add_whole));
}

TEST(Fork, LetsACooperativeDelayWaitForASolitaryOne) {
  std::atomic<int> asked = 0;
  std::atomic<int> answered = 0;
  const Repeating helper(1, [&] {
    nap();
    const ForkDelay delay;
    answered = asked.load();
  });
  const Repeating owner(1, [&] {
    const ForkDelay delay(ForkDelay::Kind::Cooperative);
    for (++asked; answered != asked;) nap();
  });
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(holds_in_child([&] { return asked == answered; }));
}

TEST(Fork, FreesAnAbandonableMutexInTheChild) {
  AbandonableMutex mutex;
  std::thread([&] { mutex.lock(); }).join();
  EXPECT_TRUE(holds_in_child([&] {
    mutex.lock();
    const bool first = mutex.was_abandoned();
    mutex.unlock();
    mutex.lock();
    return first && !mutex.was_abandoned();
  }));
}

TEST(Fork, AnAbandonableMutexKeepsThreadsApart) {
  AbandonableMutex mutex;
  int count = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 1000; ++i) {
        const std::lock_guard lock(mutex);
        const int before = count;
        if (i % 100 == 0) nap();
        count = before + 1;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(count, 4000);
}

}  // namespace
}  // namespace headrace
