#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/file.h"
#include "platform/cgroups.h"
#include "platform/futex.h"
#include "platform/pages.h"
#include "platform/shared_library.h"
#include "platform/threads.h"

namespace headrace::platform {
namespace {

using Strings = std::vector<std::string>;

TEST(Build, GivesAPlainCharASignOnEveryProcessor) { EXPECT_TRUE(std::is_signed_v<char>); }

// A sleeper that missed its wake-up would hang this test.
TEST(Futex, WakesASleeperByEitherCall) {
  for (const bool wakes_all : {false, true}) {
    Futex word = 0;
    uint32_t seen = 0;
    std::thread sleeper([&] {
      while ((seen = word) == 0) sleep_in(word, 0, 0b100);
    });
    Futex never_woken = 0;
    sleep_for(never_woken, 0, 5'000'000);
    word = 7;
    wakes_all ? wake(word, 0b110) : wake_one(word);
    sleeper.join();
    EXPECT_EQ(seen, 7);
  }
}

TEST(Threads, AreListedAndBoundByTheirIds) {
  const std::vector<int> all = affinity_of(0);
  ASSERT_FALSE(all.empty());
  std::thread([&] {
    const std::vector<int> last = {all.back()};
    EXPECT_TRUE(set_affinity(0, last));
    EXPECT_EQ(affinity_of(gettid()), last);
    EXPECT_EQ(affinity_of(main_thread_id()), all);
    EXPECT_EQ(std::ranges::count(own_thread_ids(), gettid()), 1);
  }).join();
}

/// The machine code of a function that returns `value`.
std::vector<uint32_t> code_returning(uint8_t value) {
#if defined(__aarch64__)
  return {0x52800000 | uint32_t{value} << 5, 0xD65F03C0};  // mov w0, value; ret
#else
  return {0xB8 | uint32_t{value} << 8, 0xC300};  // mov eax, value; ret
#endif
}

TEST(Pages, RunNewCodeWhereOldCodeWas) {
  char* page = map_pages(page_size());
  ASSERT_NE(page, nullptr);
  // UBSan reads the bytes before a function that is called.
  char* entry = page + 64;
  for (const uint8_t value : {1, 200}) {
    ASSERT_EQ(mprotect(page, page_size(), PROT_READ | PROT_WRITE), 0);
    std::memcpy(entry, code_returning(value).data(), 8);
    ASSERT_TRUE(make_executable(page, page_size()));
    std::thread([&] { EXPECT_EQ(reinterpret_cast<int (*)()>(entry)(), value); }).join();
  }
  munmap(page, page_size());
}

TEST(SharedLibrary, IsFoundOnlyOnceItIsLoaded) {
  const std::string path = beside_this_library("headrace_re2.so");
  EXPECT_FALSE(SharedLibrary::if_loaded(path));
  // The program has this symbol, but a library that is missing has none.
  EXPECT_EQ(SharedLibrary::if_loaded(path).find<void*>("malloc"), nullptr);
  ASSERT_TRUE(SharedLibrary::isolated(path)) << SharedLibrary::last_error();
  EXPECT_NE(SharedLibrary::if_loaded(path).find<void*>("headrace_new_regex"), nullptr);
  EXPECT_EQ(std::ranges::count(loaded_libraries(), path), 1);

  EXPECT_FALSE(SharedLibrary::isolated(beside_this_library("missing.so")));
  EXPECT_NE(SharedLibrary::last_error().find("missing.so"), std::string::npos);
}

TEST(ControlGroups, OfAProcessOutsideTheMountAreUnknown) {
  const std::string root = fmt::format("{}headrace-groups-{}", testing::TempDir(), getpid());
  for (const auto& [process, group] :
       {std::pair("self", "/other"), {"7", "/pod/a/b"}, {"8", "/pod2/a"}}) {
    make_folders(fmt::format("{}/proc/{}", root, process));
    write_file(fmt::format("{}/proc/{}/cgroup", root, process), fmt::format("0::{}\n", group));
  }
  write_file(root + "/proc/self/mountinfo", "1 0 0:1 /pod /cg rw - cgroup2 none rw\n");
  const ControlGroups groups(root);
  EXPECT_EQ(groups.folders_of(7), (Strings{root + "/cg/a/b", root + "/cg/a", root + "/cg"}));
  EXPECT_EQ(groups.folders_of(8), Strings{});
  EXPECT_EQ(groups.folders_of(0), Strings{root + "/cg"});
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace headrace::platform
