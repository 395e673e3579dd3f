#pragma once

// What a slot holds while a stage is lowered.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "formats/models/graph_def.h"
#include "ir/build.h"

namespace headrace::lower {

class KeyWriter;
struct Contents;

/// A tensor, or a tree whose leaves are tensors. Lists and optionals are such trees for as long as
/// their shapes allow, so that the IR sees plain arrays. Otherwise they are packed into a Tensor of
/// dtype Variant, which holds an object of lower/graph/objects.h.
struct Item {
  enum class Kind : uint8_t {
    Absent,     ///< Not computed yet, or not needed.
    Dead,       ///< On the untaken side of a Switch.
    Token,      ///< The node has run.
    Tensor,     ///< `value`.
    Reference,  ///< `value` is the handle of the variable.
    List,       ///< `value` is the length, an int32.
    Optional,   ///< `value` is whether it holds anything.
  };
  Kind kind = Kind::Absent;
  ir::Value value;
  std::shared_ptr<const Contents> contents;

  static Item of(ir::Value value) { return {Kind::Tensor, value}; }
  bool is(Kind other) const { return kind == other; }
  bool has_value() const { return !is(Kind::Absent) && !is(Kind::Dead) && !is(Kind::Token); }
  /// Whether it is a list or an optional, packed or not.
  bool is_variant() const;
};
using Items = std::vector<Item>;

/// What a list was declared to hold.
struct ListType {
  DType dtype = DType::F32;
  formats::PartialShape element_shape;
  int64_t max_length = -1;
  bool operator==(const ListType&) const = default;
};

struct Contents {
  /// An optional's components, if it can have any. For a list, its rows: one item that is like an
  /// element, but whose leaves all have a leading axis of `capacity`. Until an element is set there
  /// are no rows. Elements that were never set are zeros, and rows past the length mean nothing.
  Items parts;
  /// For a list with rows: which of them are set, as bools, or no value if all are. It is read only
  /// when the list is packed, where an element that is not set may take any shape.
  std::optional<ir::Value> is_set;
  /// For an optional that holds different shapes on different paths: each part is then an optional
  /// for one of those, and at most one of them has a value.
  bool has_alternatives = false;
  ListType type;
  Extent capacity = 0;
  /// The most that the length can be, which is at most `capacity`.
  Extent bound = 0;
};

Item make_list(ir::Value length, Contents contents);
Item make_optional(ir::Value has_value, Items components);

void append_leaves(const Item& item, ir::Values& leaves);
ir::Values leaves_of(const Item& item);
/// `item` with each leaf replaced, in the order of `leaves_of`.
Item map_leaves(const Item& item, const std::function<ir::Value(ir::Value)>& replace);
Item with_leaves(const Item& item, std::span<const ir::Value> leaves);

/// The last definition on which the shapes of its leaves depend, or -1.
int definition_of(const Item& item);

/// Whether two items differ in nothing but the values of their leaves.
bool same_structure(const Item& a, const Item& b);
/// Writes all but the leaves. It fixes the capacities, since a key outlives its build.
void write_structure(KeyWriter& key, const Item& item);

/// Whether all of `x`'s slices along `axis` are plainly the same.
bool is_uniform(ir::Value x, int axis);
/// A list with room for at least `capacity` elements.
Item with_capacity(const Item& list, const Extent& capacity);
Item with_bound(const Item& list, const Extent& bound);

/// Gives two items one structure without changing what they stand for, if that can be done. The
/// first `depth` axes of the leaves are not compared.
bool align(Item& a, Item& b, int depth = 0);
/// `align`, or failing that packs both.
bool unify(Item& a, Item& b);

/// A list or an optional as a scalar of dtype Variant. A tensor comes back as it is.
ir::Value packed(const Item& item);

}  // namespace headrace::lower
