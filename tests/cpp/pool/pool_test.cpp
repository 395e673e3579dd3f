#include "runtime/pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <cmath>
#include <limits>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "base/error.h"
#include "headrace/threads.h"
#include "runtime/machine.h"

namespace headrace::runtime {
namespace {

constexpr double kCostly = 1e8;  // Cycles for an item that is a chunk of its own.

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

/// Runs one item on each of `count` threads at once. It would hang if there were fewer.
template <class F>
void on_each_thread(Team& team, int count, const F& f) {
  std::atomic<int> arrived = 0;
  team.parallel_for(count, kCostly, [&](int64_t begin, int64_t /*end*/) {
    ++arrived;
    while (arrived < count) nap();
    f(begin);
  });
}

bool covers_once(Team& team, int64_t count, double cycles) {
  std::vector<int> visits(count);
  team.parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    EXPECT_LT(begin, end);
    for (int64_t i = begin; i < end; ++i) ++visits.at(i);
  });
  return visits == std::vector<int>(count, 1);
}

bool flushes_denormals() {
  const volatile float tiny = std::numeric_limits<float>::min();
  const volatile float half = tiny / 2;
  return half == 0;
}

class Pool : public testing::Test {
 protected:
  void SetUp() override { force_threads(4); }
  void TearDown() override {
    force_threads(0);
    set_threads(0);
  }
};

class PoolOfSize : public Pool, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override { force_threads(GetParam()); }
};
INSTANTIATE_TEST_SUITE_P(Threads, PoolOfSize, testing::Values(1, 2, 3, 8, 64));

TEST_P(PoolOfSize, VisitsEveryItemOnce) {
  Team team;
  for (const int64_t count : {0, 1, 2, 3, 63, 64, 65, 255, 511, 513, 20011}) {
    for (const double cycles : {0.0, 1.0, 100.0, 5e3, kCostly, HUGE_VAL, std::nan("")}) {
      EXPECT_TRUE(covers_once(team, count, cycles)) << count << " items of " << cycles;
    }
  }
}

TEST_P(PoolOfSize, CoversAHugeRange) {
  Team team;
  const int64_t count = (int64_t{1} << 50) + 7;
  std::atomic<int64_t> total = 0;
  team.parallel_for(count, 1, [&](int64_t begin, int64_t end) { total += end - begin; });
  EXPECT_EQ(total, count);
}

TEST_P(PoolOfSize, UsesTheWholeBudgetAndNoMore) {
  Team team;
  EXPECT_EQ(team.threads(), GetParam());
  on_each_thread(team, GetParam(), [](int64_t) { EXPECT_TRUE(flushes_denormals()); });
  EXPECT_EQ(worker_count(), GetParam() - 1);
}

TEST_P(PoolOfSize, Nests) {
  Team team;
  team.parallel_for(5, kCostly, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      team.parallel_for(9, kCostly, [&](int64_t, int64_t) {
        Team inner;
        EXPECT_TRUE(covers_once(inner, 100, 1e3));
      });
    }
  });
}

TEST_P(PoolOfSize, ThrowsTheEarliestError) {
  Team team;
  for (int round = 0; round < 20; ++round) {
    try {
      team.parallel_for(1000, 1e4, [](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) require(i < 300 || i % 7 != 0, "item {}", i);
      });
      FAIL();
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "item 301");
    }
    EXPECT_TRUE(covers_once(team, 100, 1e4));
  }
}

TEST_P(PoolOfSize, ServesManyCallers) {
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int seed = 0; seed < 8; ++seed) {
    callers.emplace_back([seed] {
      std::mt19937 random(seed);
      for (int call = 0; call < 100; ++call) {
        Team team(static_cast<int>(random() % 4));
        EXPECT_TRUE(covers_once(team, static_cast<int64_t>(random() % 600), 500));
      }
    });
  }
}

TEST_F(Pool, SurvivesManyShortJobsOfChangingWidth) {
  for (const int count : {2, 3}) {
    force_threads(count);
    Team team;
    for (int job = 0; job < 20000; ++job) ASSERT_TRUE(covers_once(team, 2 + job % 5, 5e3));
  }
}

TEST_F(Pool, KeepsSmallJobsOnTheCaller) {
  Team team;
  const auto caller = std::this_thread::get_id();
  team.parallel_for(1000, 1, [&](int64_t begin, int64_t end) {
    EXPECT_EQ(end - begin, 1000);
    EXPECT_EQ(std::this_thread::get_id(), caller);
  });
}

TEST_F(Pool, KeepsATeamUnderItsCap) {
  Team team(2);
  std::mutex mutex;
  std::set<std::thread::id> used;
  team.parallel_for(8, kCostly, [&](int64_t, int64_t) {
    team.parallel_for(8, kCostly, [&](int64_t, int64_t) {
      nap();
      const std::lock_guard lock(mutex);
      used.insert(std::this_thread::get_id());
    });
  });
  EXPECT_LE(used.size(), 2);
}

TEST_F(Pool, GivesAThreadTheSameShareEachTime) {
  Team team;
  std::vector<std::thread::id> first(4);
  on_each_thread(team, 4, [&](int64_t i) { first[i] = std::this_thread::get_id(); });
  on_each_thread(team, 4, [&](int64_t i) { EXPECT_EQ(first[i], std::this_thread::get_id()); });
}

TEST_F(Pool, TakesOverTheShareOfAStalledThread) {
  Team team;
  std::atomic<int64_t> done = 0;
  team.parallel_for(100, kCostly, [&](int64_t begin, int64_t end) {
    done += end - begin;
    while (begin == 25 && done < 100) nap();
  });
  EXPECT_EQ(done, 100);
}

TEST_F(Pool, SharesANestedJobWithTheWaitingCaller) {
  force_threads(2);
  Team team;
  on_each_thread(team, 2, [&](int64_t i) {
    if (i == 1) on_each_thread(team, 2, [](int64_t) {});
  });
  EXPECT_EQ(worker_count(), 1);
}

TEST_F(Pool, CountsOtherCallersAgainstTheBudget) {
  force_threads(2);
  const Team first;
  std::jthread([] {
    Team second;
    second.parallel_for(10, kCostly,
                        [](int64_t begin, int64_t end) { EXPECT_EQ(end - begin, 10); });
  }).join();
}

TEST_F(Pool, LetsInACallerThatAnotherIsWaitingFor) {
  force_threads(0);
  set_threads(1);
  const Team outer;
  std::jthread([] {
    Team inner;
    EXPECT_TRUE(covers_once(inner, 10, kCostly));
  }).join();
}

TEST_F(Pool, RestoresTheFloatingPointMode) {
  std::fesetround(FE_UPWARD);
  {
    const Team team;
    EXPECT_TRUE(flushes_denormals());
    const volatile float one = 1;
    EXPECT_EQ(one + 1e-20F, 1);
  }
  EXPECT_FALSE(flushes_denormals());
  const volatile float one = 1;
  const volatile float sum = one + 1e-20F;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(sum, 1);
}

TEST_F(Pool, InterruptsWorkersWhileTheCallerWaits) {
  const auto caller = std::this_thread::get_id();
  int asked = 0;
  const Team::Interrupt interrupt = [&] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return ++asked == 2;
  };
  Team team(0, &interrupt);
  try {
    on_each_thread(team, 4, [&](int64_t) {
      for (; std::this_thread::get_id() != caller; nap()) team.poll();
    });
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::Cancelled);
  }
  EXPECT_EQ(asked, 2);
  EXPECT_THROW(team.poll(), Error);
}

TEST_F(Pool, PassesOnWhatTheInterruptThrows) {
  const Team::Interrupt interrupt = []() -> bool { throw std::domain_error("stop"); };
  Team team(0, &interrupt);
  const auto forever = [&](int64_t) {
    for (;; nap()) team.poll();
  };
  EXPECT_THROW(on_each_thread(team, 4, forever), std::domain_error);
}

TEST_F(Pool, ResizesWhileInUse) {
  const std::jthread caller([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      Team team;
      EXPECT_TRUE(covers_once(team, 300, 1e3));
    }
  });
  for (int round = 0; round < 30; ++round) {
    force_threads(1 + round * 3 % 7);
    EXPECT_LT(worker_count(), threads());
    nap();
  }
}

TEST_F(Pool, WorksInTheChildOfAFork) {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "ThreadSanitizer cannot follow threads started after a fork";
#endif
#endif
  Team team;
  on_each_thread(team, 4, [](int64_t) {});
  pid_t child = -1;
  // QEMU 7 can start threads in a child only if the newest thread has forked it.
  std::thread([&child] {
    child = fork();
    if (child != 0) return;
    alarm(60);
    Team own;
    on_each_thread(own, 4, [](int64_t) {});
    _exit(covers_once(own, 1000, 1e4) && worker_count() == 3 ? 0 : 1);
  }).join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(covers_once(team, 1000, 1e4));
}

TEST_F(Pool, NeverGrowsPastTheCpus) {
  force_threads(0);
  set_threads(100000);
  EXPECT_LE(threads(), allowed_cpus().size());
  set_threads(1);
  EXPECT_EQ(threads(), 1);
  EXPECT_EQ(worker_count(), 0);
  EXPECT_THROW(set_threads(-1), Error);
}

TEST_F(Pool, ConfinesEveryThread) {
  const CpuList before = allowed_cpus();
  EXPECT_THROW(set_cpus("one"), Error);
  EXPECT_THROW(set_cpus(std::to_string(before.back() + 1)), Error);
  Team team;
  on_each_thread(team, 4, [](int64_t) {});
  set_cpus(std::to_string(before.back()));
  on_each_thread(team, 4, [&](int64_t) { EXPECT_EQ(sched_getcpu(), before.back()); });
  force_threads(0);
  EXPECT_EQ(threads(), 1);
  bind_process(before);
}

}  // namespace
}  // namespace headrace::runtime
