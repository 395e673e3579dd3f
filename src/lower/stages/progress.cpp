#include "lower/stages/progress.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "lower/stages/extract.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

std::string key_of(const BlockProgress& progress) {
  KeyWriter key;
  key.address(progress.block);
  Shape done((progress.done.size() + 31) / 32);
  for (size_t n = 0; n < progress.done.size(); ++n) {
    if (progress.done[n]) done[n / 32] |= int64_t{1} << (n % 32);
  }
  key.shape(done);
  key.shape(Shape(progress.awaited.begin(), progress.awaited.end()));
  key.shape(Shape(progress.open_slots.begin(), progress.open_slots.end()));
  key.shape(Shape(progress.leaders.begin(), progress.leaders.end()));
  key.graph(*progress.graph);
  key.shape(Shape(progress.graph_arguments.begin(), progress.graph_arguments.end()));
  key.shape(Shape(progress.leaves.begin(), progress.leaves.end()));
  key.number(std::ssize(progress.crossings));
  for (const BlockProgress::Crossing& crossing : progress.crossings) {
    key.address(crossing.variable);
    key.number(crossing.given < 0 ? -1 : static_cast<int64_t>(progress.carried[crossing.given]));
  }
  for (const BlockProgress::Entry& entry : progress.entries) {
    key.shape({static_cast<int64_t>(entry.place), entry.index, static_cast<int64_t>(entry.question),
               std::ssize(entry.items)});
    key.address(entry.local);
    for (const Item& item : entry.items) write_structure(key, item);
  }
  return key.take();
}

BlockProgress start(const Block& block, const Items& arguments, std::vector<Slot> open_slots) {
  BlockProgress progress{.block = &block, .done = std::vector<bool>(block.nodes.size())};
  for (Slot slot = 0; slot < block.num_params; ++slot) {
    if (arguments[slot].is(Item::Kind::Absent)) continue;
    progress.entries.push_back({.index = slot, .items = {arguments[slot]}});
  }
  progress.awaited = {-1};
  progress.open_slots = std::move(open_slots);
  return progress;
}

State* no_variable(Value /*value*/) { return nullptr; }

/// Gathers the values that cross from one stage to the next.
class Crossings {
 public:
  Crossings(BlockProgress& progress, const std::function<State*(Value)>& variable_of)
      : progress_(progress), variable_of_(variable_of) {}

  /// Gives the value's position among the crossings.
  int add(Value value, bool is_demanded) {
    const auto [entry, is_new] =
        positions_.try_emplace(value.id(), static_cast<int>(progress_.crossings.size()));
    if (!is_new) return entry->second;
    State* variable = is_demanded ? nullptr : variable_of_(value);
    progress_.crossings.push_back({variable, variable ? -1 : static_cast<int>(carried_.size())});
    if (variable == nullptr) carry(value, is_demanded);
    return entry->second;
  }
  const Values& carried() const { return carried_; }

 private:
  // What follows from this stage's sizes is still known in the next, so a Shape stays a shape.
  void carry(Value value, bool is_demanded) {
    using Use = BlockProgress::Use;
    const bool is_list = may_hold_sizes(value.type()) && value.dtype() != DType::Bool;
    const std::optional<Extents> open = is_list ? read_as_sizes(value) : std::nullopt;
    const Use use = is_list && (is_demanded || open) ? Use::Sizes
                    : is_demanded                    ? Use::Constant
                                                     : Use::Data;
    const Extents sizes = use == Use::Data    ? value.extents()
                          : use == Use::Sizes ? open.value_or(Extents(value.size(), 0))
                                              : Extents();
    for (const Extent& size : sizes) {
      const auto position = static_cast<int>(progress_.leaders.size());
      const bool is_fed = use == Use::Sizes && !open;
      progress_.leaders.push_back(is_fed ? position
                                  : size.is_fixed()
                                      ? -1
                                      : leaders_.try_emplace(size, position).first->second);
    }
    progress_.carried.push_back(use);
    carried_.push_back(value);
  }

  BlockProgress& progress_;
  const std::function<State*(Value)>& variable_of_;
  std::unordered_map<ir::Id, int> positions_;
  Values carried_;
  std::map<Extent, int, Extent::ByForm> leaders_;
};

/// Whether a value is a broadcast that the next stage can build again from its smaller source.
bool is_fixed_broadcast(Value value) {
  return value.prim() == ir::Prim::View && value.extents().is_fixed() &&
         value.input(0).extents().is_fixed() && !value.node().follows_from_sizes &&
         value.size() > value.input(0).size();
}

}  // namespace

Values detach(BlockProgress& progress, ir::Graph& scratch, const Values& demanded,
              const std::function<State*(Value)>& variable_of) {
  Values leaves;
  for (BlockProgress::Entry& entry : progress.entries) {
    for (Item& item : entry.items) {
      append_leaves(item, leaves);
      item = map_leaves(item, [](Value) { return Value(); });
    }
  }
  Crossings crossings(progress, variable_of);
  std::unordered_set<ir::Id> is_demanded;
  for (Value value : demanded) {
    crossings.add(value, true);
    is_demanded.insert(value.id());
  }
  Region region;
  Values params;
  for (Value leaf : leaves) {
    const bool is_rebuilt =
        !is_demanded.contains(leaf.id()) && (leaf.node().known || is_fixed_broadcast(leaf));
    progress.leaves.push_back(is_rebuilt ? -1 : crossings.add(leaf, false));
    if (!is_rebuilt) continue;
    region.results.push_back(leaf);
    if (leaf.node().known) continue;
    const int source = crossings.add(leaf.input(0), false);
    if (std::ranges::count(progress.graph_arguments, source) > 0) continue;
    progress.graph_arguments.push_back(source);
    params.push_back(leaf.input(0));
  }
  progress.graph = extract(scratch, params, region);
  progress.key = key_of(progress);
  return crossings.carried();
}

std::vector<BlockProgress::Entry> attach(const BlockProgress& progress, ir::Graph& scratch,
                                         const Values& crossings) {
  Values arguments;
  for (int position : progress.graph_arguments) arguments.push_back(crossings[position]);
  const Values rebuilt = ir::inline_graph(scratch, *progress.graph, arguments);
  std::vector<BlockProgress::Entry> entries = progress.entries;
  auto next_rebuilt = rebuilt.begin();
  auto next_leaf = progress.leaves.begin();
  for (BlockProgress::Entry& entry : entries) {
    for (Item& item : entry.items) {
      item = map_leaves(item, [&](Value) {
        const int position = *next_leaf++;
        return position < 0 ? *next_rebuilt++ : crossings[position];
      });
    }
  }
  return entries;
}

ProgressPtr start_of(const Program& program, std::span<const ConstantPtr> feeds) {
  ir::Graph scratch;
  Items arguments(feeds.size());
  std::vector<Slot> open_slots;
  for (Slot slot = 0; slot < std::ssize(feeds); ++slot) {
    if (!feeds[slot]) {
      open_slots.push_back(program.feed_is_used[slot] ? slot : kNoSlot);
    } else if (program.feed_is_used[slot]) {
      arguments[slot] = Item::of(ir::constant(scratch, feeds[slot]));
    }
  }
  auto progress =
      std::make_shared<BlockProgress>(start(program.main, arguments, std::move(open_slots)));
  detach(*progress, scratch, {}, no_variable);
  return progress;
}

ProgressPtr start_of_nested(const Block& block, ir::Graph& scratch, const Items& arguments,
                            std::vector<Slot> open_slots, Values& carried) {
  auto progress = std::make_shared<BlockProgress>(start(block, arguments, std::move(open_slots)));
  progress->is_nested = true;
  const Values values = detach(*progress, scratch, {}, no_variable);
  carried.insert(carried.end(), values.begin(), values.end());
  return progress;
}

}  // namespace headrace::lower
