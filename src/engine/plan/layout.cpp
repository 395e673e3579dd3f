#include "engine/plan/layout.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/memory.h"
#include "base/shape.h"

namespace headrace::engine {

int64_t lay_out(std::vector<Lifetime>& buffers, int64_t start) {
  // Keeps equal buffers from lying a multiple of a page apart, where loads wait on unrelated
  // stores.
  const auto room_for = [](int64_t bytes) {
    return round_up(std::max<int64_t>(bytes, 1), kAlignment) + (bytes >= 2048 ? 5 * kAlignment : 0);
  };
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::tuple(buffers[i].first, -buffers[i].bytes, i); });
  std::map<int64_t, const Lifetime*> in_use;
  int64_t end = start;
  for (size_t i : order) {
    Lifetime& buffer = buffers[i];
    std::erase_if(in_use, [&](const auto& entry) { return entry.second->last < buffer.first; });
    const auto room = static_cast<int64_t>(room_for(buffer.bytes));
    buffer.offset = start;
    for (const auto& [offset, other] : in_use) {
      if (buffer.offset + room <= offset) break;
      buffer.offset = offset + static_cast<int64_t>(room_for(other->bytes));
    }
    in_use[buffer.offset] = &buffer;
    end = std::max(end, buffer.offset + room);
  }
  return end;
}

}  // namespace headrace::engine
