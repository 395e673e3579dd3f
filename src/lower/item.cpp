#include "lower/item.h"

#include <algorithm>

#include "base/elements.h"
#include "lower/graph/objects.h"
#include "lower/stages/extract.h"

namespace headrace::lower {
namespace {

using ir::Value;
using Kind = Item::Kind;

Item with_contents(Item item, Contents contents) {
  item.contents = std::make_shared<const Contents>(std::move(contents));
  return item;
}

// Something like `model` for a part that is missing, whose leaves start with the axes `leading`.
// Where it will never be read it copies what is known, which then stays known.
Item stand_in(const Item& model, const Extents& leading, bool is_read) {
  const int depth = static_cast<int>(leading.size());
  return map_leaves(model, [&](Value leaf) {
    const Extents shape = joined(leading, subshape(leaf.extents(), depth, leaf.rank()));
    if (!is_read && leaf.node().known) {
      if (leaf.extents().is(shape)) return leaf;
      if (leaf.extent(0) == 1) return ir::broadcast_to(leaf, shape);
    }
    return ir::zeros(leaf.graph(), {leaf.dtype(), shape});
  });
}

formats::PartialShape loosened(const formats::PartialShape& a, const formats::PartialShape& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  Shape shape = *a;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != (*b)[i]) shape[i] = -1;
  }
  return shape;
}

bool align_lists(Item& a, Item& b, int depth) {
  if (a.contents->type.dtype != b.contents->type.dtype) return false;
  const Extent capacity = std::max(a.contents->capacity, b.contents->capacity);
  Contents x = *with_capacity(a, capacity).contents;
  Contents y = *with_capacity(b, capacity).contents;
  const auto leading = [&](const Item& list) {
    return joined(list.value.extents(), Extents{capacity});
  };
  const auto add_rows = [&](const Item& list, Contents& to, const Contents& from) {
    if (!to.parts.empty() || from.parts.empty()) return;
    to.parts = {stand_in(from.parts[0], leading(list), to.bound > 0)};
    if (to.bound > 0) to.is_set = ir::zeros(list.value.graph(), {DType::Bool, leading(list)});
  };
  add_rows(a, x, y);
  add_rows(b, y, x);
  if (x.is_set.has_value() != y.is_set.has_value()) {
    const Value all = ir::integer(a.value.graph(), DType::Bool, 1);
    (x.is_set.has_value() ? y : x).is_set =
        ir::broadcast_to(all, leading(x.is_set.has_value() ? b : a));
  }
  if (!x.parts.empty() && !align(x.parts[0], y.parts[0], depth + 1)) return false;
  x.bound = y.bound = std::max(x.bound, y.bound);
  x.type.element_shape = loosened(x.type.element_shape, y.type.element_shape);
  if (x.type.max_length != y.type.max_length) x.type.max_length = -1;
  y.type = x.type;
  a = with_contents(a, std::move(x));
  b = with_contents(b, std::move(y));
  return true;
}

bool align_components(Item& a, Item& b, int depth) {
  Items x = a.contents->parts;
  Items y = b.contents->parts;
  const auto add_parts = [](const Item& optional, Items& to, const Items& from) {
    if (!to.empty()) return;
    for (const Item& part : from) to.push_back(stand_in(part, optional.value.extents(), false));
  };
  add_parts(a, x, y);
  add_parts(b, y, x);
  if (x.size() != y.size()) return false;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!align(x[i], y[i], depth)) return false;
  }
  a = make_optional(a.value, std::move(x));
  b = make_optional(b.value, std::move(y));
  return true;
}

Items alternatives_of(const Item& optional) {
  const Contents& contents = *optional.contents;
  return contents.has_alternatives || contents.parts.empty() ? contents.parts : Items{optional};
}

// The branches of a conditional pass what their gradients need through the same outputs.
bool align_optionals(Item& a, Item& b, int depth) {
  if (!a.contents->has_alternatives && !b.contents->has_alternatives &&
      align_components(a, b, depth))
    return true;
  const auto none_like = [](const Item& optional) {
    return make_optional(ir::zeros(optional.value.graph(), optional.value.type()), {});
  };
  Items x = alternatives_of(a);
  Items y(x.size());
  for (Item alternative : alternatives_of(b)) {
    size_t i = 0;
    while (i < x.size() && !(y[i].is(Kind::Absent) && align_components(x[i], alternative, depth)))
      ++i;
    if (i == x.size()) {
      x.push_back(none_like(a));
      y.emplace_back();
    }
    y[i] = alternative;
  }
  for (size_t i = 0; i < x.size(); ++i) {
    if (y[i].is(Kind::Absent)) y[i] = none_like(b);
    if (!align_components(x[i], y[i], depth)) return false;
  }
  a = with_contents(a, {.parts = std::move(x), .has_alternatives = true});
  b = with_contents(b, {.parts = std::move(y), .has_alternatives = true});
  return true;
}

// For an item whose structure is read when the plan runs.
void fix_capacities(const Item& item) {
  if (!item.contents) return;
  item.contents->capacity.fixed();
  for (const Item& part : item.contents->parts) fix_capacities(part);
}

// Row `row` of a tensor, in storage of its own.
Tensor row_of(const Tensor& rows, int64_t row) {
  const Tensor result = Tensor::empty(rows.dtype(), subshape(rows.shape(), 1, rows.rank()));
  copy_elements(result, 0, rows, row * result.size(), result.size());
  return result;
}

// Builds what `item` stands for from the front of `leaves`, which it consumes.
Tensor pack_leaves(const Item& item, std::span<const Tensor>& leaves) {
  Tensor first = leaves.front();
  leaves = leaves.subspan(1);
  if (item.is(Kind::Tensor)) return first;
  if (item.is(Kind::Optional)) {
    std::vector<Tensor> components;
    for (const Item& part : item.contents->parts) {
      components.push_back(pack_leaves(part, leaves).clone());
    }
    if (!item.contents->has_alternatives)
      return optional_tensor(*first.data<bool>(), std::move(components));
    const auto held = std::ranges::find_if(
        components, [](const Tensor& part) { return components_in(part) != nullptr; });
    return held == components.end() ? optional_tensor(false, {}) : *held;
  }
  const int64_t length =
      std::clamp<int64_t>(*first.data<int32_t>(), 0, item.contents->capacity.fixed());
  TensorList list(item.contents->type, length);
  const bool* is_set = nullptr;
  if (item.contents->is_set) {
    is_set = leaves.front().data<bool>();
    leaves = leaves.subspan(1);
  }
  for (const Item& rows : item.contents->parts) {
    const size_t count = leaves_of(rows).size();
    for (int64_t i = 0; i < length; ++i) {
      if (is_set != nullptr && !is_set[i]) continue;
      std::vector<Tensor> element;
      for (const Tensor& leaf : leaves.first(count)) element.push_back(row_of(leaf, i));
      std::span<const Tensor> rest = element;
      list.set(i, pack_leaves(rows, rest));
    }
    leaves = leaves.subspan(count);
  }
  return list_tensor(std::move(list));
}

}  // namespace

bool Item::is_variant() const {
  return contents != nullptr || (is(Kind::Tensor) && value.dtype() == DType::Variant);
}

Item make_list(Value length, Contents contents) {
  return with_contents({Kind::List, length}, std::move(contents));
}

Item make_optional(Value has_value, Items components) {
  return with_contents({Kind::Optional, has_value}, {.parts = std::move(components)});
}

void append_leaves(const Item& item, ir::Values& leaves) {
  if (!item.has_value()) return;
  leaves.push_back(item.value);
  if (!item.contents) return;
  if (item.contents->is_set) leaves.push_back(*item.contents->is_set);
  for (const Item& part : item.contents->parts) append_leaves(part, leaves);
}

ir::Values leaves_of(const Item& item) {
  ir::Values leaves;
  append_leaves(item, leaves);
  return leaves;
}

Item map_leaves(const Item& item, const std::function<Value(Value)>& replace) {
  if (!item.has_value()) return item;
  Item result{item.kind, replace(item.value)};
  if (!item.contents) return result;
  Contents contents = *item.contents;
  if (contents.is_set) contents.is_set = replace(*contents.is_set);
  for (Item& part : contents.parts) part = map_leaves(part, replace);
  return with_contents(result, std::move(contents));
}

Item with_leaves(const Item& item, std::span<const Value> leaves) {
  size_t next = 0;
  return map_leaves(item, [&](Value) { return leaves[next++]; });
}

int definition_of(const Item& item) {
  int definition = item.contents ? std::max(item.contents->capacity.definition(),
                                            item.contents->bound.definition())
                                 : -1;
  for (Value leaf : leaves_of(item)) definition = std::max(definition, leaf.extents().definition());
  return definition;
}

bool same_structure(const Item& a, const Item& b) {
  if (a.kind != b.kind) return false;
  if (!a.has_value()) return true;
  if (a.value.type() != b.value.type()) return false;
  if (!a.contents) return true;
  const Contents& x = *a.contents;
  const Contents& y = *b.contents;
  return x.type == y.type && x.capacity.is(y.capacity) && x.bound.is(y.bound) &&
         x.has_alternatives == y.has_alternatives && x.is_set.has_value() == y.is_set.has_value() &&
         std::ranges::equal(x.parts, y.parts, same_structure);
}

void write_structure(KeyWriter& key, const Item& item) {
  key.number(static_cast<int64_t>(item.kind));
  if (!item.contents) return;
  const Contents& contents = *item.contents;
  key.shape({static_cast<int64_t>(contents.type.dtype), contents.type.max_length,
             contents.capacity.fixed(), contents.bound.fixed(), std::ssize(contents.parts),
             contents.type.element_shape.has_value(), contents.is_set.has_value(),
             contents.has_alternatives});
  key.shape(contents.type.element_shape.value_or(Shape{}));
  for (const Item& part : contents.parts) write_structure(key, part);
}

bool is_uniform(Value x, int axis) {
  return x.extent(axis).is(1) || (x.prim() == ir::Prim::View && x.node().view().axis[axis] < 0);
}

Item with_capacity(const Item& list, const Extent& capacity) {
  if (capacity <= list.contents->capacity) return list;
  Contents contents = *list.contents;
  const int axis = list.value.rank();
  const auto lengthened = [&](Value leaf) {
    Extents shape = leaf.extents();
    shape[axis] = capacity;
    if (is_uniform(leaf, axis)) return ir::broadcast_to(ir::slice_axis(leaf, axis, 0, 1), shape);
    shape[axis] -= contents.capacity;
    return ir::concat({leaf, ir::zeros(leaf.graph(), {leaf.dtype(), shape})}, axis);
  };
  if (contents.is_set) contents.is_set = lengthened(*contents.is_set);
  for (Item& rows : contents.parts) rows = map_leaves(rows, lengthened);
  contents.capacity = capacity;
  return with_contents(list, std::move(contents));
}

Item with_bound(const Item& list, const Extent& bound) {
  Contents contents = *with_capacity(list, bound).contents;
  contents.bound = bound;
  return with_contents(list, std::move(contents));
}

bool align(Item& a, Item& b, int depth) {
  if (a.kind != b.kind) return false;
  switch (a.kind) {
    case Kind::Tensor: {
      const auto own = [&](Value x) { return subshape(x.extents(), depth, x.rank()); };
      return a.value.dtype() == b.value.dtype() && own(a.value) == own(b.value);
    }
    case Kind::Reference: return a.value.is(b.value);
    case Kind::List: return align_lists(a, b, depth);
    case Kind::Optional: return align_optionals(a, b, depth);
    default: return true;
  }
}

bool unify(Item& a, Item& b) {
  if (align(a, b)) return true;
  if (!a.is_variant() || !b.is_variant()) return false;
  a = Item::of(packed(a));
  b = Item::of(packed(b));
  return align(a, b);
}

Value packed(const Item& item) {
  if (!item.contents) return item.value;
  fix_capacities(item);
  const auto run = [structure = map_leaves(item, [](Value) { return Value(); })](
                       std::span<const Tensor> leaves, std::span<Tensor> outputs, Workers&) {
    copy_elements(outputs[0], 0, pack_leaves(structure, leaves), 0, 1);
  };
  return ir::call(item.value.graph(), {{"pack", run}, {{DType::Variant, {}}}}, leaves_of(item))[0];
}

}  // namespace headrace::lower
