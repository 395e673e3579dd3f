#include "ir/key.h"

#include <algorithm>
#include <unordered_set>

namespace headrace::ir {
namespace {

constexpr int64_t kSmallConstant = 64;

}  // namespace

Key& Key::add(int64_t number) {
  auto rest = static_cast<uint64_t>(number);
  for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
  bytes_.push_back(static_cast<char>(rest));
  return *this;
}

Key& Key::add(std::span<const int64_t> numbers) {
  add(std::ssize(numbers));
  for (int64_t number : numbers) add(number);
  return *this;
}

Key& Key::add_extent(const Extent& extent) {
  add(extent.constant_term()).add(std::ssize(extent.terms()));
  for (const Extent::Term& term : extent.terms())
    add(term.coefficient).add(Shape(term.atoms.begin(), term.atoms.end()));
  return *this;
}

Key& Key::add_extents(const Extents& extents) {
  add(std::ssize(extents));
  for (const Extent& extent : extents) add_extent(extent);
  return *this;
}

Key& Key::add(const Type& type) {
  return add(static_cast<int64_t>(type.dtype)).add_extents(type.shape);
}

Key& Key::add(const Node& node) {
  add(static_cast<int64_t>(node.prim)).add(static_cast<int64_t>(node.fn));
  add(node.type).add(node.ints);
  if (const auto* constant = std::get_if<ConstantPtr>(&node.attr)) {
    if (node.size() > kSmallConstant || !is_plain(node.type.dtype) ||
        (*constant)->versioned() != nullptr)
      return add(static_cast<int64_t>((*constant)->id()));
    const Tensor elements = (*constant)->tensor();
    bytes_.append(static_cast<const char*>(elements.raw()), elements.bytes());
  } else if (node.prim == Prim::Size) {
    add_extent(node.size_value());
  } else if (const auto* map = std::get_if<ViewMap>(&node.attr)) {
    add(map->start).add(map->axis).add(map->step);
  } else if (const auto* padding = std::get_if<Padding>(&node.attr)) {
    add_extents(padding->low).add_extents(padding->high).add(padding->interior);
  } else if (const auto* spec = std::get_if<ConvSpec>(&node.attr)) {
    add(spec->strides).add(spec->dilations).add(spec->groups);
    add_extents(spec->low).add_extents(spec->high);
  } else {
    HR_ASSERT(std::holds_alternative<std::monostate>(node.attr));
  }
  return *this;
}

std::optional<Key> recipe_of(const Graph& graph, Id id) {
  const std::vector<Id> ids = nodes_beneath(graph, id);
  Key key;
  key.add(std::ssize(ids));
  for (Id member : ids) {
    const Node& node = graph[member];
    if (!node.known || has_results(node.prim)) return std::nullopt;
    key.add(node).add(std::ssize(node.inputs));
    for (Id input : node.inputs) key.add(std::ranges::lower_bound(ids, input) - ids.begin());
  }
  return key;
}

std::vector<Id> nodes_beneath(const Graph& graph, Id root, const std::function<bool(Id)>& is_leaf) {
  std::vector<Id> found = {root};
  std::unordered_set<Id> seen = {root};
  for (size_t next = 0; next < found.size(); ++next) {
    if (is_leaf && is_leaf(found[next])) continue;
    for (Id input : graph[found[next]].inputs) {
      if (seen.insert(input).second) found.push_back(input);
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace headrace::ir
