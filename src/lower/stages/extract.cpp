#include "lower/stages/extract.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>

#include "base/object.h"
#include "ir/key.h"

namespace headrace::lower {
namespace {

using ir::Id;
using ir::Prim;
using ir::Value;

constexpr int64_t kKeyedElements = 64;
constexpr int64_t kCopiedElements = 4096;

std::vector<Id> roots_of(const Region& region) {
  std::vector<Id> roots = region.effects;
  for (Value result : region.results) roots.push_back(result.id());
  return roots;
}

// Looks through selections whose condition is settled, such as the wrapping of a counter as index.
Id settled(ir::Graph& graph, Id id, Ranges* ranges) {
  while (ranges != nullptr && graph[id].prim == Prim::Map && graph[id].fn == ir::Fn::Select &&
         is_integer(graph[id].type.dtype)) {
    const Interval condition = ranges->of({&graph, graph[id].inputs[0]});
    if (condition.low != condition.high) break;
    id = graph[id].inputs[condition.low == 1 ? 1 : 2];
  }
  return id;
}

// Whether a known value would be computed each time that a nested graph runs. Constants are not
// folded through loops or branches, nor where that would expand a fill, a range or draws.
bool stays_unfolded(const ir::Graph& graph, Id root) {
  int64_t weight = 0;
  int64_t largest = 0;
  bool is_nested = false;
  for (Id id : ir::nodes_beneath(graph, root)) {
    const ir::Node& node = graph[id];
    // Library code is folded, and may fail, which it must do only where it is needed.
    if (node.prim == Prim::Extern) return false;
    is_nested = is_nested || ir::is_nested(node.prim);
    if (node.prim == Prim::Constant || node.prim == Prim::Dot || node.prim == Prim::Conv) {
      weight += node.size();
    } else if (node.prim == Prim::Reduce) {
      largest = std::max(largest, graph[node.inputs[0]].size());
    } else if (node.prim != Prim::View && node.prim != Prim::Reshape && node.prim != Prim::Iota) {
      largest = std::max(largest, node.size());
    }
  }
  return is_nested || largest > std::max(kCopiedElements, 2 * weight);
}

}  // namespace

ir::Values captures(ir::Graph& scratch, const Region& region, Id boundary, const ir::Values& own) {
  std::unordered_set<Id> seen;
  for (Value param : own) seen.insert(param.id());
  ir::Values captured;
  for (std::vector<Id> pending = roots_of(region); !pending.empty();) {
    const Id id = pending.back();
    pending.pop_back();
    const ir::Node& node = scratch[id];
    if (!seen.insert(id).second) continue;
    const bool is_free =
        node.prim == Prim::View || node.prim == Prim::Reshape || node.prim == Prim::Size;
    if (node.known && id < boundary && !is_free && !stays_unfolded(scratch, id)) continue;
    if (node.prim == Prim::Param || (id < boundary && !is_free)) {
      captured.emplace_back(&scratch, id);
    } else {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  std::ranges::sort(captured, {}, &Value::id);
  return captured;
}

std::shared_ptr<ir::Graph> extract(ir::Graph& scratch, const ir::Values& params,
                                   const Region& region, Ranges* ranges) {
  auto graph = std::make_shared<ir::Graph>();
  std::unordered_map<Id, Id> copies;
  for (Value param : params) copies.emplace(param.id(), graph->add_param(param.type()).id());

  std::vector<Id> needed;
  for (std::vector<Id> pending = roots_of(region); !pending.empty();) {
    const Id id = pending.back();
    pending.pop_back();
    if (!copies.emplace(id, -1).second) continue;
    HR_ASSERT(scratch[id].prim != Prim::Param);
    needed.push_back(id);
    if (const Id chosen = settled(scratch, id, ranges); chosen != id) {
      pending.push_back(chosen);
    } else {
      pending.insert(pending.end(), scratch[id].inputs.begin(), scratch[id].inputs.end());
    }
  }
  std::ranges::sort(needed);
  for (Id id : needed) {
    if (const Id chosen = settled(scratch, id, ranges); chosen != id) {
      copies[id] = copies.at(chosen);
      continue;
    }
    ir::Node node = scratch[id];
    for (Id& input : node.inputs) input = copies.at(input);
    copies[id] = graph->add(std::move(node)).id();
  }
  for (Value result : region.results) graph->add_result({graph.get(), copies.at(result.id())});
  return graph;
}

void KeyWriter::number(int64_t value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  key_.append(bytes.data(), bytes.size());
}

void KeyWriter::address(const void* pointer) { number(std::bit_cast<intptr_t>(pointer)); }

void KeyWriter::shape(const Shape& values) {
  number(std::ssize(values));
  for (int64_t value : values) number(value);
}

void KeyWriter::tensor(const Tensor& value) {
  number(static_cast<int64_t>(value.dtype()));
  shape(value.shape());
  if (is_plain(value.dtype())) {
    if (value.size() > 0) key_.append(static_cast<const char*>(value.raw()), value.bytes());
  } else if (value.dtype() == DType::String) {
    for (const std::string& text : value.values<std::string>()) {
      number(std::ssize(text));
      key_ += text;
    }
  } else {
    for (const ObjectPtr& object : objects_of(value)) address(object.get());
  }
}

void KeyWriter::graph(const ir::Graph& graph) {
  number(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    number(static_cast<int64_t>(node.prim) << 16 | static_cast<int64_t>(node.fn) << 8 |
           static_cast<int64_t>(node.type.dtype));
    number(std::ssize(node.type.shape));
    for (const Extent& extent : ir::extents_in(node)) key_ += extent.text() + ',';
    shape(node.ints);
    shape(Shape(node.inputs.begin(), node.inputs.end()));
    std::vector<Shape> lists;
    if (node.prim == Prim::Constant && node.size() <= kKeyedElements) {
      tensor(node.constant()->tensor());
    } else if (node.prim == Prim::Constant) {
      number(static_cast<int64_t>(node.constant()->id()));
    } else if (node.prim == Prim::View) {
      lists = {node.view().start, node.view().axis, node.view().step};
    } else if (node.prim == Prim::Pad) {
      lists = {node.padding().interior};
    } else if (node.prim == Prim::Conv) {
      const ir::ConvSpec& spec = node.conv();
      lists = {spec.strides, spec.dilations, {spec.groups}};
    } else if (node.prim == Prim::Extern || node.prim == Prim::Check) {
      address(&node.call());
    } else if (ir::is_nested(node.prim)) {
      for (const ir::GraphPtr& body : node.bodies()) address(body.get());
    }
    for (const Shape& list : lists) shape(list);
  }
  shape(Shape(graph.results().begin(), graph.results().end()));
}

}  // namespace headrace::lower
