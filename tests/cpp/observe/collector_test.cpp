#include "observe/profile/collector.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "observe/profile/summary.h"

namespace headrace::observe {
namespace {

using runtime::StepInfo;

constexpr int64_t kMillisecond = 1'000'000;

runtime::StepInfoPtr step_info(const std::string& kind, const std::string& node) {
  return std::make_shared<StepInfo>(
      StepInfo{.kind = kind, .name = kind, .sources = {{node, "Op"}}, .flops = 8e6, .bytes = 1e6});
}

runtime::Observer& observer() { return *runtime::observer().load(); }

TEST(Collector, ObservesOnlyWhileSomeoneListens) {
  EXPECT_EQ(runtime::observer(), nullptr);
  Collector& outer = start_collecting();
  Collector& inner = start_collecting();
  const auto info = step_info("eltwise", "a");
  observer().step(info, 0, runtime::now(), runtime::now() + 1);
  EXPECT_EQ(finish_collecting(inner).kernels.at(0).runs.count, 1);
  observer().step(info, 0, runtime::now(), runtime::now() + 1);
  EXPECT_EQ(finish_collecting(outer).kernels.at(0).runs.count, 2);
  EXPECT_EQ(runtime::observer(), nullptr);
  EXPECT_TRUE(finish_collecting(start_collecting()).kernels.empty());
}

TEST(Collector, CountsTheStepsOfALoopOnce) {
  Collector& collector = start_collecting();
  const int64_t t = runtime::now();
  const auto body = step_info("eltwise", "while/body/add");
  observer().step(body, 1, t, t + 3 * kMillisecond);
  observer().step(body, 1, t + 4 * kMillisecond, t + 9 * kMillisecond);
  observer().step(step_info("loop", "while"), 0, t, t + 10 * kMillisecond);
  const ProfileData data = finish_collecting(collector);
  ASSERT_EQ(data.kernels.size(), 2);
  EXPECT_DOUBLE_EQ(data.kernels[0].runs.seconds, 0.008);
  EXPECT_DOUBLE_EQ(data.kernels[1].runs.seconds, 0.002);
  EXPECT_DOUBLE_EQ(data.kernels[1].whole_seconds, 0.01);
  EXPECT_DOUBLE_EQ(kernel_seconds(data), 0.01);
}

TEST(Collector, GivesRatesAndThreads) {
  Collector& collector = start_collecting();
  const int64_t t = runtime::now();
  const auto info = step_info("matmul", "StatefulPartitionedCall/model/dense/MatMul");
  std::thread([&] { observer().span(info, t, t + kMillisecond); }).join();
  observer().span(info, t, t + 2 * kMillisecond);
  observer().step(info, 0, t, t + 2 * kMillisecond);
  const ProfileData data = finish_collecting(collector);
  const Rates rates = rates_of(data.kernels.at(0), {2, 16, 10});
  EXPECT_DOUBLE_EQ(rates.gflops, 4);
  EXPECT_DOUBLE_EQ(rates.gbytes, 0.5);
  EXPECT_DOUBLE_EQ(rates.of_limit, 0.25);
  EXPECT_FALSE(rates.memory_bound);
  EXPECT_DOUBLE_EQ(rates.threads, 1.5);
  EXPECT_EQ(data.threads, 2);
  EXPECT_EQ(layer_of(*info), "model/dense");
}

TEST(Collector, APhaseLeavesOutWhatItEncloses) {
  Collector& collector = start_collecting();
  {
    const PhaseScope call(Phase::Call);
    const PhaseScope fallback(Phase::Fallback, "Odd");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  const ProfileData data = finish_collecting(collector);
  EXPECT_GE(data.fallbacks.at("Odd").seconds, 0.002);
  EXPECT_NEAR(data.phase(Phase::Call).seconds + data.phase(Phase::Fallback).seconds,
              data.call_seconds, 1e-9);
}

TEST(Collector, KeepsTotalsAfterTheTimelineIsFull) {
  constexpr int kSteps = 210'000;
  Collector& collector = start_collecting();
  const auto info = step_info("eltwise", "a");
  const int64_t t = runtime::now();
  for (int i = 0; i < kSteps; ++i) observer().step(info, 0, t + i, t + i + 1);
  const ProfileData data = finish_collecting(collector);
  EXPECT_TRUE(data.timeline_cut);
  EXPECT_LT(data.timeline.size(), kSteps);
  EXPECT_EQ(data.kernels.at(0).runs.count, kSteps);
}

TEST(Collector, AChildOfForkRecordsOnlyItsOwn) {
  Collector& parents = start_collecting();
  const pid_t child = fork();
  if (child == 0) {
    Collector& own = start_collecting();
    observer().step(step_info("eltwise", "a"), 0, runtime::now(), runtime::now() + 1);
    _exit(finish_collecting(own).kernels.size() == 1 && finish_collecting(parents).kernels.empty()
              ? 0
              : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  finish_collecting(parents);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace headrace::observe
