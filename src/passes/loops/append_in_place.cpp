// A state that grows by a concatenation in each trip would be copied whole each time. It moves into
// a store with room to spare, so that a trip writes only the new part. The store's length is a
// function of the state's, which doubles now and then, and only then is it copied.
//
//   before:  while ...: cache = concat(cache, row)
//   after:   while ...: store[n] = row;  n += 1          and `cache` is store[:n]
//
// Precondition: the state comes first in the concatenation and changes along that axis alone, and
// the length of the new part is known when a trip starts. Nothing reads a store past the state's
// end.

#include <algorithm>
#include <bit>
#include <map>

#include "ir/group.h"
#include "passes/loops/loop.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr uint64_t kShortestStore = 32;

bool is_appended(const Loop& loop, size_t state) {
  const int definition = loop.carried[0].symbol.definition();
  const Id param = loop.body.params()[state];
  const Node& next = loop.body[loop.next(state)];
  if (next.prim != Prim::Concat || next.inputs[0] != param || !ir::is_generated(next.type.dtype))
    return false;
  Extents others = next.type.shape;
  others[next.axis()] = 1;
  return others.definition() < definition &&
         next.type.shape[next.axis()].definition() == definition &&
         loop.body[param].type.shape[next.axis()].definition() == definition;
}

ir::Type store_for(const Node& concat) {
  ir::Type type = concat.type;
  Extent& length = type.shape[concat.axis()];
  length = greater(length, computed({length}, [](std::span<const int64_t> needed) {
                     const auto room = std::bit_ceil(static_cast<uint64_t>(needed[0]));
                     return static_cast<int64_t>(std::max(room, kShortestStore));
                   }));
  return type;
}

Values with_stores(const Loop& loop, const std::vector<bool>& appended) {
  const ir::Graph& old = loop.body;
  const auto body = std::make_shared<ir::Graph>();
  const auto axis_of = [&](size_t state) { return old[loop.next(state)].axis(); };
  const auto filled_part = [&](Value store, size_t state, Id like) {
    return ir::slice_axis(store, axis_of(state), 0, old[like].type.shape[axis_of(state)]);
  };
  Values stores(loop.states);
  Values copies(old.size());
  std::map<Id, size_t> appends;
  for (size_t p = 0; p < old.params().size(); ++p) {
    const Id param = old.params()[p];
    if (p >= loop.states || !appended[p]) {
      copies[param] = body->add_param(old[param].type);
      continue;
    }
    stores[p] = body->add_param(store_for(old[loop.next(p)]));
    copies[param] = filled_part(stores[p], p, param);
    appends[loop.next(p)] = p;
  }
  for (Id id = 0; id < old.size(); ++id) {
    const Node& node = old[id];
    const auto append = appends.find(id);
    if (append == appends.end()) {
      if (node.prim != Prim::Param) copies[id] = copy_node(*body, node, copies);
      continue;
    }
    body->set_origin(node.origin);
    Values parts;
    for (Id part : std::span(node.inputs).subspan(1)) parts.push_back(copies[part]);
    const Value end = ir::integer(*body, DType::I64, copies[node.inputs[0]].extent(node.axis()));
    Value& store = stores[append->second];
    store = ir::dynamic_update(store, ir::concat(parts, node.axis()), node.axis(), end);
    copies[id] = filled_part(store, append->second, id);
  }
  body->add_result(copies[old.results()[0]]);
  for (size_t s = 0; s < loop.states; ++s)
    body->add_result(appended[s] ? stores[s] : copies[loop.next(s)]);

  const auto invariants = loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states);
  Values last = ir::while_loop(loop.proceed, {loop.arguments.begin(), invariants},
                               {invariants, loop.arguments.end()}, body, loop.trips, loop.carried);
  for (size_t s = 0; s < loop.states; ++s) {
    if (appended[s]) last[s] = filled_part(last[s], s, old.params()[s]);
  }
  return last;
}

}  // namespace

ir::GraphPtr append_in_place(const ir::GraphPtr& graph) {
  return rewrite_loops(graph, [](ir::Graph& /*out*/, const Loop& loop) {
    std::vector<bool> appended(loop.states);
    for (size_t s = 0; s < loop.states && !loop.carried.empty(); ++s)
      appended[s] = is_appended(loop, s);
    return std::ranges::count(appended, true) > 0 ? with_stores(loop, appended) : Values();
  });
}

}  // namespace headrace::passes
