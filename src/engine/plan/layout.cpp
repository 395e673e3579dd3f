#include "engine/plan/layout.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "base/memory.h"

namespace headrace::engine {
namespace {

// This gap keeps equal buffers from lying a multiple of a page apart, where loads wait on unrelated
// stores.
constexpr int64_t kStagger = 5 * kAlignment;

Extent room_for(const Extent& bytes) {
  return round_up(greater(bytes, 1), kAlignment) + (bytes.typical() >= 2048 ? kStagger : 0);
}

/// Visits the buffers in the order of their first use, and tells when each has become free.
void sweep(std::vector<Lifetime*> buffers, const std::function<void(Lifetime&)>& place,
           const std::function<void(const Lifetime&)>& release) {
  std::ranges::sort(buffers, {}, [](const Lifetime* buffer) {
    return std::tuple(buffer->first, -buffer->bytes.typical(), buffer);
  });
  const auto ends_later = [](const Lifetime* a, const Lifetime* b) { return a->last > b->last; };
  std::priority_queue<Lifetime*, std::vector<Lifetime*>, decltype(ends_later)> in_use;
  for (Lifetime* buffer : buffers) {
    for (; !in_use.empty() && in_use.top()->last < buffer->first; in_use.pop())
      release(*in_use.top());
    place(*buffer);
    in_use.push(buffer);
  }
}

/// The free ranges of a frame. The last one has no end.
class Gaps {
 public:
  explicit Gaps(int64_t start) { add(start, kEndless); }

  /// Gives the start of a gap that has room.
  int64_t take(int64_t room) {
    const auto [start, length] = choose(room);
    remove(start, length);
    if (length > room) add(start + room, length - room);
    return start;
  }

  void give_back(int64_t start, int64_t length) {
    if (const auto next = by_start_.find(start + length); next != by_start_.end()) {
      const int64_t more = next->second;
      remove(start + length, more);
      length += more;
    }
    if (const auto after = by_start_.lower_bound(start); after != by_start_.begin()) {
      const auto [before, more] = *std::prev(after);
      if (before + more == start) {
        remove(before, more);
        start = before;
        length += more;
      }
    }
    add(start, length);
  }

 private:
  static constexpr int64_t kEndless = INT64_MAX / 2;
  static constexpr int kLongestSearch = 64;

  // The lowest gap is the likeliest to be in a cache. A long search for it would make planning
  // quadratic, so it gives way to the smallest gap that has room.
  std::pair<int64_t, int64_t> choose(int64_t room) const {
    auto gap = by_start_.begin();
    for (int searched = 0; searched < kLongestSearch; ++searched, ++gap) {
      if (gap->second >= room) return *gap;
    }
    const auto [length, start] = *by_length_.lower_bound({room, 0});
    return {start, length};
  }

  void add(int64_t start, int64_t length) {
    by_start_[start] = length;
    by_length_.emplace(length, start);
  }
  void remove(int64_t start, int64_t length) {
    by_start_.erase(start);
    by_length_.erase({length, start});
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_length_;
};

int64_t lay_out_fixed(const std::vector<Lifetime*>& buffers, int64_t start) {
  Gaps gaps(start);
  int64_t end = start;
  sweep(
      buffers,
      [&](Lifetime& buffer) {
        const int64_t room = room_for(buffer.bytes).fixed();
        buffer.offset = gaps.take(room);
        end = std::max(end, buffer.offset.fixed() + room);
      },
      [&](const Lifetime& buffer) {
        gaps.give_back(buffer.offset.fixed(), room_for(buffer.bytes).fixed());
      });
  return end;
}

// A buffer of open size has a block to itself while it lives. Each block is as large as the largest
// buffer that it holds in that call.
Extent lay_out_open(const std::vector<Lifetime*>& buffers, int64_t start) {
  Extents rooms;
  std::multimap<int64_t, size_t> free_blocks;  // By typical size.
  std::map<const Lifetime*, size_t> block_of;
  sweep(
      buffers,
      [&](Lifetime& buffer) {
        const Extent room = room_for(buffer.bytes);
        auto block = free_blocks.lower_bound(room.typical());
        if (block == free_blocks.end() && !free_blocks.empty()) --block;
        if (block == free_blocks.end()) {
          block_of[&buffer] = rooms.size();
          rooms.push_back(room);
          return;
        }
        block_of[&buffer] = block->second;
        rooms[block->second] = greater(rooms[block->second], room);
        free_blocks.erase(block);
      },
      [&](const Lifetime& buffer) {
        const size_t block = block_of.at(&buffer);
        free_blocks.emplace(rooms[block].typical(), block);
      });
  Extents offsets = {start};
  for (const Extent& room : rooms) offsets.push_back(offsets.back() + room);
  for (Lifetime* buffer : buffers) buffer->offset = offsets[block_of.at(buffer)];
  return offsets.back();
}

}  // namespace

Extent lay_out(std::vector<Lifetime>& buffers, int64_t start) {
  std::vector<Lifetime*> fixed;
  std::vector<Lifetime*> open;
  for (Lifetime& buffer : buffers) (buffer.bytes.is_fixed() ? fixed : open).push_back(&buffer);
  return lay_out_open(open, lay_out_fixed(fixed, start));
}

}  // namespace headrace::engine
