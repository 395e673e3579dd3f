#pragma once

// Operations on a list, whether it is dense (Item::Kind::List) or packed into a variant. A dense
// list is packed when an operation would leave it ragged, or of unbounded length.

#include "lower/graph/objects.h"
#include "lower/site.h"

namespace headrace::lower {

/// The type of a routine's result number `result`, where each -1 of `shape` is a size that it
/// finds.
FoundType found_type(DType dtype, const Shape& shape, int result = 0);
/// `x`, after checking that it has such a type.
Tensor as_declared(const Tensor& x, DType dtype, const Shape& shape);

/// A list of `length` elements that are not set.
Item reserved_list(ir::Graph& graph, ListType type, const Extent& length);
/// The list of the slices of `rows` along its first axis.
Item list_of_rows(Value rows, ListType type);

/// An int32 scalar.
Value list_length(const Item& list);
/// The same as an extent, which may end the stage.
Extent length_as_extent(const Op& op, const Item& list);

/// How an op that reads a list describes the elements, for those that are not set.
struct ElementHint {
  DType dtype;
  formats::PartialShape shape;
};

Item list_get(const Op& op, const Item& list, Value index, const ElementHint& hint);
/// With `may_grow`, an index past the end lengthens the list.
Item list_set(const Item& list, Value index, const Item& element, bool may_grow);
Item list_push(const Item& list, const Item& element);
/// The shorter list, and the element.
std::pair<Item, Item> list_pop(const Op& op, const Item& list, const ElementHint& hint);
Item list_resize(const Op& op, const Item& list, Value length);

/// All the elements, or those at `indices`, along a new first axis.
Value list_stack(const Op& op, const Item& list, const ElementHint& hint);
Value list_gather(const Op& op, const Item& list, Value indices, const ElementHint& hint);
/// Sets the elements at `indices` to the rows.
Item list_scatter(const Op& op, const Item& list, Value indices, Value rows, bool may_grow);
/// The elements joined along their first axis, and their extents there. `unset_lengths` gives
/// those of the elements that are not set.
Values list_concat(const Op& op, const Item& list, const ElementHint& hint,
                   const Shape& unset_lengths);
/// The opposite.
Item list_split(const Op& op, Value joined_rows, Value lengths, const ListType& type);

}  // namespace headrace::lower
