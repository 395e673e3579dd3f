#include "lower/progress.h"

#include <unordered_set>

#include "lower/extract.h"

namespace headrace::lower {
namespace {

std::string key_of(const Progress& progress) {
  KeyWriter key;
  key.address(progress.block);
  Shape done((progress.done.size() + 31) / 32);
  for (size_t n = 0; n < progress.done.size(); ++n) {
    if (progress.done[n]) done[n / 32] |= int64_t{1} << (n % 32);
  }
  key.shape(done);
  key.shape(Shape(progress.awaited.begin(), progress.awaited.end()));
  key.shape(Shape(progress.open_slots.begin(), progress.open_slots.end()));
  key.graph(*progress.graph);
  for (const Progress::Param& param : progress.params) {
    key.address(param.variable);
    key.number(param.is_demanded ? 1 : 0);
  }
  for (const Progress::Entry& entry : progress.entries) {
    key.shape({static_cast<int64_t>(entry.place), entry.index, static_cast<int64_t>(entry.question),
               std::ssize(entry.items)});
    key.address(entry.local);
    for (const Item& item : entry.items) write_structure(key, item);
  }
  return key.take();
}

Progress start(const Block& block, const Items& arguments, std::vector<Slot> open_slots) {
  Progress progress{.block = &block, .done = std::vector<bool>(block.nodes.size())};
  for (Slot slot = 0; slot < block.num_params; ++slot) {
    if (arguments[slot].is(Item::Kind::Absent)) continue;
    progress.entries.push_back({.index = slot, .items = {arguments[slot]}});
  }
  progress.awaited = {-1};
  progress.open_slots = std::move(open_slots);
  return progress;
}

State* no_variable(Value /*value*/) { return nullptr; }

}  // namespace

Values detach(Progress& progress, ir::Graph& scratch, const Values& demanded,
              const std::function<State*(Value)>& variable_of) {
  Region region;
  for (Progress::Entry& entry : progress.entries) {
    for (Item& item : entry.items) {
      append_leaves(item, region.results);
      item = map_leaves(item, [](Value) { return Value(); });
    }
  }
  Values params;
  Values carried;
  std::unordered_set<ir::Id> seen;
  const auto add_param = [&](Value value, bool is_demanded) {
    if (!seen.insert(value.id()).second) return;
    State* variable = is_demanded ? nullptr : variable_of(value);
    params.push_back(value);
    progress.params.push_back({variable, is_demanded});
    if (is_demanded) progress.demanded.push_back(static_cast<int>(carried.size()));
    if (variable == nullptr) carried.push_back(value);
  };
  for (Value value : demanded) add_param(value, true);
  for (Value leaf : region.results) {
    // A broadcast crosses as what it broadcasts.
    const bool expands = leaf.prim() == ir::Prim::View && leaf.size() > leaf.input(0).size();
    if (!leaf.node().known) add_param(expands ? leaf.input(0) : leaf, false);
  }
  progress.num_carried = static_cast<int>(carried.size());
  progress.graph = extract(scratch, params, region);
  progress.key = key_of(progress);
  return carried;
}

std::vector<Progress::Entry> attach(const Progress& progress, ir::Graph& scratch,
                                    const Values& arguments) {
  const Values leaves = ir::inline_graph(scratch, *progress.graph, arguments);
  std::vector<Progress::Entry> entries = progress.entries;
  size_t next = 0;
  for (Progress::Entry& entry : entries) {
    for (Item& item : entry.items) item = map_leaves(item, [&](Value) { return leaves[next++]; });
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
  auto progress = std::make_shared<Progress>(start(program.main, arguments, std::move(open_slots)));
  detach(*progress, scratch, {}, no_variable);
  return progress;
}

ProgressPtr start_of_nested(const Block& block, ir::Graph& scratch, const Items& arguments,
                            std::vector<Slot> open_slots, Values& carried) {
  auto progress = std::make_shared<Progress>(start(block, arguments, std::move(open_slots)));
  progress->is_nested = true;
  const Values values = detach(*progress, scratch, {}, no_variable);
  carried.insert(carried.end(), values.begin(), values.end());
  return progress;
}

}  // namespace headrace::lower
