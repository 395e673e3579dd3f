#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <numeric>
#include <random>

#include "base/file.h"
#include "hotspots/classify.h"
#include "hotspots/quota.h"
#include "hotspots/recorder.h"
#include "hotspots/unwind.h"

namespace headrace::hotspots {
namespace {

TEST(Names, AreShortened) {
  EXPECT_EQ(short_name("void a::b<std::vector<int> >(int, char) const"), "a::b<>");
  EXPECT_EQ(short_name("a::(anonymous namespace)::f(void (*)(int)) [clone .cold]"), "a::f");
  EXPECT_EQ(short_name("f(int) const::{lambda(long)#1}::operator()(long) const"),
            "f::{lambda#1}::operator()");
  EXPECT_EQ(short_name("std::ostream& std::operator<< <char>(std::ostream&)"), "std::operator<<<>");
  EXPECT_EQ(short_name("operator new(unsigned long)"), "operator new");
  EXPECT_EQ(native_function("_ZN3foo3barEi", "/lib/libfoo.so").signature, "foo::bar(int)");
  EXPECT_EQ(native_function(
                "_ZNSt17_Function_handlerIFvllEN3foo3BarEE9_M_invokeERKSt9_Any_dataOlS7_", "a")
                .name,
            "foo::Bar");
  EXPECT_EQ(generated_function("py::Model.fit:/a/b/trainer.py").name, "Model.fit (trainer.py)");
}

TEST(Classify, ByTheInnermostFrameThatIsNotTheSystems) {
  const auto traits = [](const char* name, const char* path) {
    return native_function(name, path).traits;
  };
  const Traits libc = traits("memcpy", "/lib/libc.so.6");
  const Traits python = traits("_PyEval_EvalFrameDefault", "/bin/python3.11");
  const Traits import = traits("PyImport_ImportModuleLevelObject", "/bin/python3.11");
  const Traits numpy = traits("add", "/numpy/_multiarray_umath.so");
  const Traits openmp = traits("libgomp.so.1+0x20", "/lib/libgomp.so.1");
  const Traits tbb = traits("libtbb.so.12+0x20", "/lib/libtbb.so.12");
  const Traits yield = traits("__sched_yield", "/lib/libc.so.6");
  const auto activity = [](const std::vector<Traits>& stack, bool in_kernel = false) {
    return classify(stack, in_kernel, false).activity;
  };
  EXPECT_EQ(activity({libc, python}), Activity::Python);
  EXPECT_EQ(activity({libc, numpy, python}), Activity::Compute);
  EXPECT_EQ(activity({numpy, python, import, python}), Activity::Startup);
  EXPECT_EQ(activity({numpy, openmp}), Activity::Compute);
  EXPECT_EQ(activity({openmp, libc}), Activity::Spin);
  EXPECT_EQ(activity({libc, openmp}, true), Activity::Compute);
  EXPECT_EQ(classify(std::vector{yield, tbb}, true, false).spinner, Runtime::Tbb);
}

TEST(AddressSpace, AMappingReplacesPartOfAnother) {
  Module first("/nowhere/first", 0);
  Module second("/nowhere/second", 0);
  AddressSpace space(0);
  space.map({0x1000, 0x5000, 0x100}, &first);
  space.map({0x2000, 0x3000, 0}, &second);
  EXPECT_EQ(space.locate(0x1FFF).module, &first);
  EXPECT_EQ(space.locate(0x2000).module, &second);
  EXPECT_EQ(space.locate(0x3000).module, &first);
  EXPECT_EQ(space.locate(0x3000).file_offset, 0x2100);
  EXPECT_FALSE(space.locate(0x5000).executable);
}

TEST(Unwind, EndsOnAStackOfRubbish) {
  Recorder recorder(99, false);
  recorder.reload(getpid());
  const std::vector<MappedRange> ranges = code_ranges_of(getpid());
  const auto libc = std::find_if(ranges.begin(), ranges.end(), [](const MappedRange& range) {
    return file_name(range.path).starts_with("libc.");
  });
  ASSERT_NE(libc, ranges.end());
  std::mt19937_64 random(1);
  constexpr uint64_t kStack = 0x7000;
  const auto word = [&] {
    return random() % 2 == 0 ? libc->begin + random() % (libc->end - libc->begin)
                             : kStack + random() % 600;
  };
  std::vector<Location> frames;
  for (int round = 0; round < 300; ++round) {
    std::vector<uint64_t> stack(64);
    std::generate(stack.begin(), stack.end(), word);
    Registers registers{word()};
    std::generate(registers.values.begin(), registers.values.end(), word);
    registers.values[kStackPointer] = kStack;
    unwind(recorder.process(getpid()).space, registers,
           {reinterpret_cast<const uint8_t*>(stack.data()), stack.size() * 8}, frames);
    ASSERT_FALSE(frames.empty());
    for (size_t i = 1; i < frames.size(); ++i) ASSERT_TRUE(frames[i].executable);
  }
}

TEST(CallTree, KeepsAllTheTimeWhenItIsFull) {
  constexpr int kStacks = 3000;
  Recording recording;
  CallTree tree(recording);
  std::vector<uint32_t> functions(10);
  for (size_t i = 0; i < functions.size(); ++i)
    functions[i] = tree.label(std::to_string(i), "library");
  std::mt19937 random(1);
  std::vector<uint32_t> stack(100);
  for (int i = 0; i < kStacks; ++i) {
    for (uint32_t& frame : stack) frame = functions[random() % functions.size()];
    stack[0] = stack[1] = functions[0];
    tree.add(stack, 1);
  }
  EXPECT_LT(recording.calls.size(), CallTree::kMostNodes + 100);
  EXPECT_EQ(std::accumulate(recording.calls.begin(), recording.calls.end(), 0.0,
                            [](double sum, const CallNode& node) { return sum + node.self; }),
            kStacks);
  EXPECT_EQ(recording.functions[functions[0]].total, kStacks);
}

TEST(Recorder, TheTimelineGetsCoarserNotLonger) {
  Recorder recorder(99, false);
  const double start = seconds_now();
  for (int second = 0; second < 3600; ++second) recorder.on_sample({1, 1, start + second, 0.5});
  const Recording recording = std::move(recorder).finish();
  EXPECT_LE(recording.timeline.size(), 512);
  double seconds = 0;
  for (const ActivitySeconds& step : recording.timeline) seconds += step[0];
  EXPECT_EQ(seconds, 1800);
}

TEST(Quota, FindsAParentsLimitInBothVersions) {
  const std::string top = fmt::format("{}headrace-quota-{}", testing::TempDir(), getpid());
  make_folders(top + "/v2/pod/job");
  make_folders(top + "/v1");
  write_file(top + "/v2/pod/job/cpu.max", "max 100000\n");
  write_file(top + "/v2/pod/cpu.max", "150000 100000\n");
  write_file(top + "/v2/pod/cpu.stat", "nr_periods 10\nnr_throttled 4\nthrottled_usec 1000000\n");
  write_file(top + "/v1/cpu.cfs_quota_us", "25000\n");
  write_file(top + "/v1/cpu.cfs_period_us", "50000\n");
  write_file(top + "/v1/cpu.stat", "nr_periods 0\nnr_throttled 0\nthrottled_time 0\n");
  make_folders(top + "/proc/self");
  make_folders(top + "/proc/7");
  write_file(top + "/proc/self/mountinfo",
             "1 0 0:1 / /v2 rw - cgroup2 none rw\n"
             "2 0 0:2 /docker/x /v1 rw shared:1 - cgroup none rw,cpu,cpuacct\n");
  write_file(top + "/proc/7/cgroup", "0::/pod/job\n3:cpu,cpuacct:/docker/x\n");
  QuotaWatch watch{platform::ControlGroups(top)};
  EXPECT_FALSE(watch.tightest());
  watch.add(7);
  EXPECT_EQ(watch.tightest().value_or(Quota()).cores, 0.5);

  write_file(top + "/v2/pod/cpu.stat", "nr_periods 30\nnr_throttled 19\nthrottled_usec 3000000\n");
  watch.update();
  const Quota quota = watch.tightest().value_or(Quota());
  EXPECT_EQ(quota.cores, 1.5);
  EXPECT_EQ(quota.periods, 20);
  EXPECT_EQ(quota.throttled_periods, 15);
  EXPECT_DOUBLE_EQ(quota.throttled_seconds, 2);
  std::filesystem::remove_all(top);
}

}  // namespace
}  // namespace headrace::hotspots
