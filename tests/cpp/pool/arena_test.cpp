#include "runtime/arena.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>

#include "base/memory.h"

namespace headrace::runtime {
namespace {

constexpr size_t kHuge = size_t{256} << 20;
constexpr size_t kSmall = 1000;

bool is_mapped(void* page) {
  unsigned char state = 0;
  return mincore(page, 1, &state) == 0;
}

void lease_small(ArenaCache& cache, int times) {
  for (int i = 0; i < times; ++i) const ArenaCache::Lease lease(cache, kSmall);
}

TEST(Arenas, AHugeOneGoesBackEvenFromASlotThatLaterCallsNeverReach) {
  ArenaCache cache;
  void* huge = nullptr;
  {
    const ArenaCache::Lease outer(cache, kHuge);
    const ArenaCache::Lease inner(cache, kSmall);
    huge = outer.data();
  }
  lease_small(cache, Retention::kSmallUsesInARow - 1);
  EXPECT_TRUE(is_mapped(huge));
  lease_small(cache, 1);
  EXPECT_FALSE(is_mapped(huge));
}

TEST(Arenas, HugeScratchGoesBackWithoutItsThread) {
  const Guard guard = guard_mode();
  set_guard_mode(Guard::None);
  void* huge = nullptr;
  std::thread([&] { huge = Scratch(kHuge).data(); }).join();
  set_guard_mode(guard);
  EXPECT_TRUE(is_mapped(huge));
  ArenaCache cache;
  lease_small(cache, Retention::kSmallUsesInARow);
  EXPECT_FALSE(is_mapped(huge));
}

/// A cache of one block, with a clock of its own, that counts how often the block goes back.
struct Retaining : testing::Test {
  void use(size_t needed, int times = 1) {
    for (int i = 0; i < times; ++i) {
      now += kMillisecond;
      held = std::max(held, needed);
      retention.note_block(held);
      if (retention.note_use(needed, now) == 0) continue;
      held = 0;
      ++releases;
    }
  }

  Retention retention;
  int64_t now = 0;
  size_t held = 0;
  int releases = 0;
};

TEST_F(Retaining, SizesThatMerelyVaryKeepTheBlock) {
  use(kHuge);
  use(kHuge / 3, 1000);
  for (int i = 0; i < 100; ++i) {
    use(kSmall, 10);
    use(kHuge / 2);
  }
  EXPECT_EQ(releases, 0);
}

TEST_F(Retaining, ALargeStageAmongManySmallOnesLosesItsBlockOnlyOnce) {
  for (int call = 0; call < 100; ++call) {
    use(kHuge);
    use(kSmall, 500);
  }
  EXPECT_EQ(releases, 1);
  now += Retention::kRecurrence;
  use(kSmall, 2);
  EXPECT_EQ(held, kSmall);
}

TEST_F(Retaining, RareHugeRequestsEachGiveTheirMemoryBack) {
  for (int request = 0; request < 3; ++request) {
    use(kHuge);
    use(kSmall, 20);
    EXPECT_EQ(held, kSmall);
    now += Retention::kRecurrence;
  }
}

}  // namespace
}  // namespace headrace::runtime
