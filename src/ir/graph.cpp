#include "ir/graph.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/hash.h"
#include "ir/group.h"

namespace headrace::ir {
namespace {

// Constants up to this size are equal if their elements are; larger ones only to themselves.
constexpr int64_t kComparedElements = 64;

bool compared_by_content(const Node& node) {
  return node.prim == Prim::Constant && node.constant()->versioned() == nullptr &&
         element_count(node.constant()->shape()) <= kComparedElements;
}

bool equal_nodes(const Node& a, const Node& b) {
  if (a.prim != b.prim || a.fn != b.fn || a.inputs != b.inputs || a.type != b.type ||
      a.ints != b.ints) {
    return false;
  }
  if (a.attr == b.attr) return true;
  if (a.prim == Prim::Extern) return a.call() == b.call();
  return compared_by_content(a) && compared_by_content(b) &&
         identical(a.constant()->tensor(), b.constant()->tensor());
}

uint64_t hash_of(uint64_t hash, const Extent& extent) {
  for (const Extent::Term& term : extent.terms())
    hash = hash_mix(hash_mix(hash, term.coefficient), term.atoms.front());
  return hash_mix(hash, extent.constant_term());
}

uint64_t shallow_hash(const Node& node) {
  uint64_t hash = static_cast<uint64_t>(node.prim) << 16 | static_cast<uint64_t>(node.fn) << 8 |
                  static_cast<uint64_t>(node.type.dtype);
  for (const Extent& extent : node.type.shape) hash = hash_of(hash, extent);
  hash = hash_mix(hash, node.ints);
  const auto with_margins = [&](const Extents& low) {
    for (const Extent& extent : low) hash = hash_of(hash, extent);
    return hash;
  };
  const auto with = [&](std::initializer_list<const Shape*> lists) {
    for (const Shape* list : lists) hash = hash_mix(hash, *list);
    return hash;
  };
  switch (node.prim) {
    case Prim::Constant:
      return hash_mix(hash, compared_by_content(node) ? content_hash(node.constant()->tensor())
                                                      : node.constant()->id());
    case Prim::Size: return hash_of(hash, node.size_value());
    case Prim::View: return with({&node.view().start, &node.view().axis, &node.view().step});
    case Prim::Pad: return with_margins(node.padding().low);
    case Prim::Conv: return hash_mix(with_margins(node.conv().low), node.conv().strides);
    default: return hash;
  }
}

uint64_t full_hash(const Node& node) {
  uint64_t hash = shallow_hash(node);
  for (Id input : node.inputs) hash = hash_mix(hash, input);
  return hash;
}

}  // namespace

std::string_view name_of(Prim prim) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"param",  "constant", "size",          "iota",           "map",    "reshape", "view",
       "concat", "pad",      "dynamic_slice", "dynamic_update", "gather", "scatter", "reduce",
       "dot",    "conv",     "random",        "check",          "extern", "while",   "case",
       "tiled",  "result"});
  static_assert(kNames.size() == static_cast<size_t>(Prim::Result) + 1);
  return kNames.at(static_cast<size_t>(prim));
}

const Shape& Node::shape() const {
  if (fixed_shape.size() != type.shape.size()) type.shape.fixed();
  return fixed_shape;
}

int Node::own_definition() const {
  return prim == Prim::Extern ? call().definition : is_nested(prim) ? nested().definition : -1;
}

bool Graph::note_extents(Node& node) {
  const bool has_only_type = node.prim == Prim::Map || node.prim == Prim::View ||
                             node.prim == Prim::Reshape || node.prim == Prim::Constant;
  const Extents all = has_only_type ? Extents() : extents_in(node);
  const Extents& used = has_only_type ? node.type.shape : all;
  bool is_open = !used.is_fixed() || node.own_definition() >= 0;
  node.definition = std::max(used.definition(), node.own_definition());
  std::optional<int> first;
  if (is_nested(node.prim)) {
    first = first_definition_in(node);
    for (const GraphPtr& body : node.bodies()) {
      is_open = is_open || body->has_open_extents();
      // A node that finds sizes follows all earlier definitions anyway, as an effect.
      if (!first) node.definition = std::max(node.definition, body->last_needed_definition_);
    }
    if (first) node.definition = node.own_definition();
  } else if (node.own_definition() >= 0) {
    first = node.own_definition();
  }
  if (first) first_definition_ = std::min(*first, first_definition_.value_or(*first));
  last_needed_definition_ = std::max(last_needed_definition_, node.definition);
  has_open_extents_ = has_open_extents_ || is_open;
  return is_open;
}

Value Graph::add(Node node) {
  const bool shareable = !node.effect && node.prim != Prim::Param;
  const uint64_t hash = shareable ? full_hash(node) : 0;
  if (shareable) {
    for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
      if (equal_nodes(*nodes_[it->second], node)) return {this, it->second};
    }
    by_hash_.emplace(hash, size());
  }
  const bool is_fixed = node.type.shape.is_fixed();
  node.fixed_shape = is_fixed ? node.type.shape.fixed() : Shape();
  node.count = is_fixed ? element_count(node.fixed_shape) : element_count(node.type.shape);
  node.follows_from_sizes = shareable;
  const bool is_open = note_extents(node);
  node.known = shareable && !is_open;
  const bool is_view = node.prim == Prim::View || node.prim == Prim::Reshape;
  for (Id id : node.inputs) {
    node.follows_from_sizes = node.follows_from_sizes && nodes_.at(id)->follows_from_sizes;
    node.known = node.known && nodes_.at(id)->known && (is_view || !is_versioned(*this, id));
    node.definition = std::max(node.definition, nodes_.at(id)->definition);
  }
  if (!node.origin) node.origin = origin_;
  nodes_.push_back(std::make_unique<Node>(std::move(node)));
  return {this, size() - 1};
}

Value Graph::add_param(Type type) {
  const Value param =
      add({.prim = Prim::Param, .type = std::move(type), .ints = {std::ssize(params_)}});
  params_.push_back(param.id());
  return param;
}

void Graph::add_result(Value value) {
  HR_ASSERT(&value.graph() == this);
  results_.push_back(value.id());
}

bool Graph::has_effects() const {
  return std::ranges::any_of(nodes_, [](const auto& node) { return node->effect; });
}

void Graph::unlist(Id id) {
  auto [it, end] = by_hash_.equal_range(full_hash(*nodes_[id]));
  it = std::find_if(it, end, [&](const auto& entry) { return entry.second == id; });
  if (it != end) by_hash_.erase(it);
}

void Graph::seal(Id first, int definition) {
  for (Id id = first; id < size(); ++id) {
    if (nodes_[id]->definition >= definition) unlist(id);
  }
}

void Graph::truncate(Id size) {
  for (Id id = size; id < this->size(); ++id) unlist(id);
  nodes_.resize(std::min<size_t>(size, nodes_.size()));
  std::erase_if(params_, [&](Id id) { return id >= size; });
}

std::vector<Type> result_types(const Node& node) {
  if (node.prim == Prim::Extern) return node.call().results;
  if (!node.nested().results.empty()) return node.nested().results;
  const Graph& body = *node.bodies().at(0);
  std::vector<Type> types;
  for (Id id : node.prim == Prim::While ? std::span(body.params()).first(node.states())
                                        : std::span(body.results()))
    types.push_back(body[id].type);
  for (size_t r = 0; node.prim == Prim::Tiled && r < types.size(); ++r) {
    if (const int axis = node.joined_axis(r); axis >= 0) types[r].shape.at(axis) *= node.tiles();
  }
  return types;
}

Extents extents_in(const Node& node) {
  Extents extents = node.type.shape;
  if (node.prim == Prim::Size) extents.push_back(node.size_value());
  if (node.prim == Prim::Tiled) extents.push_back(node.tiles());
  if (node.prim == Prim::Pad)
    extents = joined(joined(extents, node.padding().low), node.padding().high);
  if (node.prim == Prim::Conv) extents = joined(joined(extents, node.conv().low), node.conv().high);
  if (node.prim != Prim::Extern) return extents;
  for (const Type& type : node.call().results) extents = joined(std::move(extents), type.shape);
  return extents;
}

std::optional<int> first_definition_in(const Node& node) {
  std::optional<int> first;
  if (node.own_definition() >= 0) first = node.own_definition();
  for (const GraphPtr& body : node.bodies()) {
    if (const std::optional<int> inner = body->first_definition())
      first = std::min(*inner, first.value_or(*inner));
  }
  return first;
}

void fix_extents(const Graph& graph) {
  for (Id id = 0; graph.has_open_extents() && id < graph.size(); ++id) {
    const Node& node = graph[id];
    extents_in(node).fixed();
    if (!is_nested(node.prim)) continue;
    for (const GraphPtr& body : node.bodies()) fix_extents(*body);
  }
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (Id id : graph.results()) live[id] = true;
  for (Id id = graph.size(); id-- > 0;) {
    if (graph[id].effect) live[id] = true;
    if (!live[id]) continue;
    for (Id input : graph[id].inputs) live[input] = true;
  }
  return live;
}

Error located(const Error& error, const Origin* origin) {
  if (origin == nullptr || error.code() == ErrorCode::Cancelled) return error;
  return {error.code(),
          fmt::format("node \"{}\" ({}): {}", origin->node, origin->op, error.what())};
}

}  // namespace headrace::ir
