#include "base/memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/constant.h"

namespace headrace {
namespace {

bool is_resident(uintptr_t address) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  unsigned char state = 0;
  return mincore(reinterpret_cast<void*>(address / page * page), 1, &state) == 0 && state % 2 == 1;
}

TEST(Memory, ASmallWeightGivesItsPagesBack) {
  constexpr int64_t kBytes = 100'000;
  if (sysconf(_SC_PAGESIZE) > kBytes / 4) GTEST_SKIP() << "the weight holds no whole page";
  ConstantPtr weight = make_constant(Tensor::empty(DType::U8, {kBytes}));
  std::memset(weight->tensor().raw(), 1, kBytes);
  const uintptr_t middle = reinterpret_cast<uintptr_t>(weight->tensor().raw()) + kBytes / 2;
  const std::shared_ptr<void> in_the_way = allocate(kBytes);
  EXPECT_TRUE(is_resident(middle));
  weight.reset();
  EXPECT_FALSE(is_resident(middle));
}

}  // namespace
}  // namespace headrace
