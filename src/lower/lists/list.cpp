#include "lower/lists/list.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;
using Tensors = std::span<const Tensor>;

// Only the extents that the list declares are compared, so the others stay open.
void require_fit(const ListType& type, DType dtype, const Extents& shape) {
  Shape numbers = shape.example();
  for (size_t i = 0; type.element_shape && i < type.element_shape->size() && i < shape.size();
       ++i) {
    if ((*type.element_shape)[i] >= 0) numbers[i] = shape[i].fixed();
  }
  require_element(type, dtype, numbers);
}

Value int32(ir::Graph& graph, const Extent& value) { return ir::integer(graph, DType::I32, value); }
int64_t number(const Tensor& scalar) { return to_ints(scalar).at(0); }

Value as_index(Value index) {
  require(index.size() == 1 && is_signed(index.dtype()),
          "a list index must be one integer, not {}{}", index.dtype(), index.shape());
  return folded(ir::cast(ir::reshape(index, {}), DType::I32));
}

Value as_indices(Value indices) {
  require(indices.rank() == 1 && is_signed(indices.dtype()),
          "list indices must be a vector of integers, not {}{}", indices.dtype(),
          indices.extents());
  return ir::cast(indices, DType::I32);
}

// Library code with one result of a known type: `function(inputs, attributes...)`.
template <class Function, class... Attributes>
Value compute(const Values& inputs, const Type& type, Function function, Attributes... attributes) {
  using Pointer = decltype(+function);
  const auto run = [](Tensors in, std::span<Tensor> out, Workers&, Pointer give,
                      const Attributes&... given) {
    const Tensor result = give(in, given...);
    copy_elements(out[0], 0, as_declared(result, out[0].dtype(), out[0].shape()), 0, result.size());
  };
  return ir::call(inputs[0].graph(),
                  {Routine("list", run, +function, std::move(attributes)...), {type}}, inputs)[0];
}

// A packed list, changed by `function(list, others, attributes...)`.
template <class Function, class... Attributes>
Item changed(const Item& list, Values others, Function function, Attributes... attributes) {
  using Pointer = decltype(+function);
  const auto run = [](Tensors in, Pointer change, const Attributes&... given) {
    TensorList copy = list_in(in[0]);
    change(copy, in.subspan(1), given...);
    return list_tensor(std::move(copy));
  };
  others.insert(others.begin(), packed(list));
  return Item::of(compute(others, {DType::Variant, {}}, run, +function, std::move(attributes)...));
}

using Reader = Tensor (*)(Tensors, const formats::PartialShape& hint);

// Reads a tensor of shape `leading` + the elements' from a packed list. An extent of `leading` is
// -1 if it is not known.
Value read_packed(const Op& op, const Values& inputs, const Shape& leading, const ElementHint& hint,
                  Reader reader) {
  const formats::PartialShape element = hint.dtype == DType::Variant ? Shape{} : hint.shape;
  if (!element) {
    return op.between_stages(inputs, [reader](Tensors in, Workers&) {
      return std::vector{reader(in, std::nullopt)};
    })[0];
  }
  const Shape shape = joined(leading, *element);
  if (is_complete(shape)) return compute(inputs, {hint.dtype, shape}, reader, hint.shape);
  const auto run = [](Tensors in, Workers&, Reader read, const formats::PartialShape& hinted,
                      DType dtype, const Shape& declared) {
    return std::vector{as_declared(read(in, hinted), dtype, declared).clone()};
  };
  return op.dynamic(inputs, {found_type(hint.dtype, shape)},
                    Routine("list", run, reader, hint.shape, hint.dtype, shape))[0];
}

void check_index(const Item& list, Value index) {
  const auto report = [](Tensors details) {
    const int64_t length = number(details[1]);
    for (int64_t i : to_ints(details[0])) {
      if (i < 0 || i >= length) fail_list_index(i, length);
    }
  };
  ir::check(folded(index >= 0 && index < list.value), {index, list.value},
            Routine("report_list_index", report));
}

// The rows of a dense list, which are zeros if no element was ever set.
Item rows_of(const Item& list, const ElementHint& hint) {
  const Contents& contents = *list.contents;
  require(contents.type.dtype == hint.dtype, "expected a list of {}, got one of {}", hint.dtype,
          contents.type.dtype);
  if (!contents.parts.empty()) return contents.parts[0];
  const Shape shape = hint.dtype == DType::Variant
                          ? Shape{}
                          : unset_shape(merged(contents.type.element_shape, hint.shape));
  return Item::of(
      ir::zeros(list.value.graph(), {hint.dtype, joined({contents.capacity}, Extents(shape))}));
}

Value row_at(Value rows, Value index) {
  // A loop's record of its counter, read back by the loop's gradient.
  if (rows.prim() == ir::Prim::Iota) return folded(ir::cast(index, rows.dtype()));
  return folded(ir::gather(rows, index, 0));
}

Item with_rows(const Item& list, Item rows, std::optional<Value> is_set = {}) {
  Contents contents = *list.contents;
  contents.parts = {std::move(rows)};
  contents.is_set = is_set;
  return make_list(list.value, std::move(contents));
}

Value flags(const Item& list, const Extent& count, bool value) {
  return ir::broadcast_to(ir::integer(list.value.graph(), DType::Bool, value ? 1 : 0), {count});
}

// No value if every element is set.
std::optional<Value> set_rows(const Item& list) {
  const Contents& contents = *list.contents;
  return contents.parts.empty() ? flags(list, contents.capacity, false) : contents.is_set;
}

Item with_length(const Item& list, Value length, const Extent& bound) {
  length = folded(length);
  const std::optional<int64_t> known = known_integer(length);
  Item result = with_bound(list, std::max<Extent>(known ? *known : bound, 0));
  result.value = length;
  return result;
}

// `rows` with one of them replaced. If there may be no row at all, the caller checks the index.
Value overwritten(Value rows, Value row, Value index) {
  if (!rows.extent(0).may_be_zero()) return ir::dynamic_update(rows, row, 0, index);
  return ir::scatter(rows, ir::reshape(index, {1}), row, Fn::None);
}

// The list with an element written into a row, or no value if its shape differs from the others'.
std::optional<Item> with_row(const Item& list, Value index, const Item& element, bool is_first) {
  const Contents& contents = *list.contents;
  if (element.contents) {
    require(contents.type.dtype == DType::Variant, "a list of {} cannot hold a list or an optional",
            contents.type.dtype);
  } else {
    require_fit(contents.type, element.value.dtype(), element.value.extents());
  }
  const auto repeated = [&](Value leaf) {
    const Value fill = is_first ? leaf : ir::zeros(leaf.graph(), leaf.type());
    return ir::broadcast_to(fill, joined({contents.capacity}, leaf.extents()));
  };
  Item rows = contents.parts.empty() ? map_leaves(element, repeated) : contents.parts[0];
  Item row = map_leaves(element, [](Value leaf) { return ir::expand_dims(leaf, 0); });
  if (!align(rows, row, 1)) return std::nullopt;
  const Values updates = leaves_of(row);
  size_t next = 0;
  std::optional<Value> is_set = is_first && contents.parts.empty() ? std::nullopt : set_rows(list);
  if (is_set && !contents.capacity.is(0))
    is_set = overwritten(*is_set, flags(list, 1, true), index);
  rows = map_leaves(rows, [&](Value leaf) {
    const Value update = updates[next++];
    if (contents.capacity.is(0)) return leaf;
    // A value that fills the rows already need not be written, so they stay known.
    const bool is_there =
        is_uniform(leaf, 0) && row_at(leaf, index).is(folded(ir::squeeze(update, 0)));
    return is_there ? leaf : overwritten(leaf, update, index);
  });
  return with_rows(list, rows, is_set);
}

// For a dense list whose length is `from`.
Item resized(const Item& list, const Extent& from, const Extent& to) {
  require(to >= 0 && to <= INT32_MAX, "a list cannot have {} elements", to);
  Contents contents = *list.contents;
  const Extent kept = std::min(from, to);
  const auto fitted = [&](Value leaf) {
    Extents added = leaf.extents();
    added[0] = to - kept;
    return ir::concat(
        {ir::slice_axis(leaf, 0, 0, kept), ir::zeros(leaf.graph(), {leaf.dtype(), added})}, 0);
  };
  for (Item& rows : contents.parts) {
    rows = map_leaves(rows, fitted);
    contents.is_set = fitted(contents.is_set.value_or(flags(list, contents.capacity, true)));
  }
  contents.capacity = contents.bound = to;
  return make_list(int32(list.value.graph(), to), std::move(contents));
}

bool has_plain_rows(const Item& list) {
  return list.is(Kind::List) && (list.contents->parts.empty() || !list.contents->parts[0].contents);
}

std::vector<int64_t> first_integers(int64_t count) {
  if (static_cast<size_t>(count) > memory_limit() / 64) {
    fail(ErrorCode::ResourceExhausted, "a list of {} elements does not fit in memory", count);
  }
  std::vector<int64_t> integers(count);
  std::iota(integers.begin(), integers.end(), 0);
  return integers;
}

// Rows [begin, begin + count) of a tensor, in storage of their own.
Tensor rows_from(const Tensor& rows, int64_t begin, int64_t count) {
  const Shape row = subshape(rows.shape(), 1, rows.rank());
  const Tensor result = Tensor::empty(rows.dtype(), joined({count}, row));
  copy_elements(result, 0, rows, begin * element_count(row), result.size());
  return result;
}

std::vector<Tensor> concatenated(Tensors in, Workers& /*workers*/, DType dtype,
                                 const formats::PartialShape& hint, const Shape& unset_lengths) {
  const TensorList& list = list_in(in[0]);
  require(list.type().dtype == dtype, "expected a list of {}, got one of {}", dtype,
          list.type().dtype);
  const formats::PartialShape declared = merged(list.type().element_shape, hint);
  require(!declared || !declared->empty(), "scalars cannot be concatenated");
  const auto tail = [](const Shape& shape) { return Shape(shape.begin() + 1, shape.end()); };
  formats::PartialShape rest = declared ? std::optional(tail(*declared)) : std::nullopt;
  std::vector<int64_t> lengths;
  for (int64_t i = 0; i < list.length(); ++i) {
    const Tensor element = list.find(i);
    if (element.defined()) {
      lengths.push_back(element.dim(0));
      rest = merged(rest, tail(element.shape()));
    } else {
      const int64_t fixed = declared ? declared->front() : -1;
      lengths.push_back(fixed < 0 && i < std::ssize(unset_lengths) ? unset_lengths[i] : fixed);
      require(lengths.back() >= 0 && lengths.back() <= INT32_MAX,
              "element {} was never set, and its length is not known", i);
    }
  }
  const Shape row = unset_shape(rest);
  const Tensor result =
      Tensor::zeros(list.type().dtype, joined({std::reduce(lengths.begin(), lengths.end())}, row));
  int64_t offset = 0;
  for (int64_t i = 0; i < list.length(); ++i) {
    const Tensor element = list.find(i);
    if (element.defined()) copy_elements(result, offset, element, 0, element.size());
    offset += lengths[i] * element_count(row);
  }
  return {result, Tensor::of(lengths)};
}

}  // namespace

FoundType found_type(DType dtype, const Shape& shape, int result) {
  std::vector<FoundType::Axis> axes;
  for (int64_t extent : shape) {
    const Found found{static_cast<int>(result * kMaxRank + std::ssize(axes))};
    axes.push_back(extent < 0 ? FoundType::Axis(found) : FoundType::Axis(extent));
  }
  return {dtype, std::move(axes)};
}

Tensor as_declared(const Tensor& x, DType dtype, const Shape& shape) {
  const auto fits = [](int64_t declared, int64_t own) { return declared < 0 || own == declared; };
  require(x.dtype() == dtype && std::ranges::equal(shape, x.shape(), fits),
          "expected {}{} from the list or the optional, but it holds {}{}", dtype, shape, x.dtype(),
          x.shape());
  return x;
}

Item reserved_list(ir::Graph& graph, ListType type, const Extent& length) {
  require(length >= 0 && (length.depends_on_data() || length <= INT32_MAX),
          "a list cannot have {} elements", length);
  return make_list(int32(graph, length),
                   {.type = std::move(type), .capacity = length, .bound = length});
}

Item list_of_rows(Value rows, ListType type) {
  require(rows.rank() > 0, "a scalar has no rows to make a list of");
  require_fit(type, rows.dtype(), subshape(rows.extents(), 1, rows.rank()));
  return with_rows(reserved_list(rows.graph(), std::move(type), rows.extent(0)), Item::of(rows));
}

Value list_length(const Item& list) {
  if (list.is(Kind::List)) return list.value;
  return compute({packed(list)}, {DType::I32, {}}, [](Tensors in) {
    return Tensor::scalar(static_cast<int32_t>(list_in(in[0]).length()));
  });
}

Extent length_as_extent(const Op& op, const Item& list) { return op.extents(list_length(list))[0]; }

Item list_get(const Op& op, const Item& list, Value index, const ElementHint& hint) {
  index = as_index(index);
  if (!list.is(Kind::List)) {
    return Item::of(read_packed(op, {packed(list), index}, Shape{}, hint,
                                [](Tensors in, const formats::PartialShape& shape) {
                                  return list_in(in[0]).get(number(in[1]), shape);
                                }));
  }
  check_index(list, index);
  return map_leaves(rows_of(list, hint), [&](Value rows) { return row_at(rows, index); });
}

Item list_set(const Item& list, Value index, const Item& element, bool may_grow) {
  index = as_index(index);
  std::optional<Item> dense = list.is(Kind::List) ? std::optional(list) : std::nullopt;
  if (dense && may_grow) {
    const std::optional<int64_t> at = known_integer(index);
    const std::optional<int64_t> length = known_integer(list.value);
    if (!at || !length) {
      dense.reset();
    } else if (*at >= *length) {
      dense = resized(list, *length, *at + 1);
    }
  }
  if (dense) {
    check_index(*dense, index);
    if (std::optional<Item> result = with_row(*dense, index, element, false)) return *result;
  }
  const auto set = [](TensorList& target, Tensors in, bool grows) {
    const int64_t at = number(in[0]);
    if (grows && at >= target.length()) target.resize(at + 1);
    target.set(at, in[1].clone());
  };
  return changed(list, {index, packed(element)}, set, may_grow);
}

Item list_push(const Item& list, const Item& element) {
  if (list.is(Kind::List)) {
    const Contents& contents = *list.contents;
    if (const int64_t most = contents.type.max_length; most >= 0) {
      ir::check(folded(list.value < most), fmt::format("the list is full, at {} elements", most));
    }
    const Item longer = with_length(list, list.value + 1, contents.bound + 1);
    if (auto result = with_row(longer, list.value, element, contents.bound.is(0))) return *result;
  }
  return changed(list, {packed(element)}, [](TensorList& target, Tensors in) {
    const int64_t most = target.type().max_length;
    require(most < 0 || target.length() < most, "the list is full, at {} elements", most);
    target.resize(target.length() + 1);
    target.set(target.length() - 1, in[0].clone());
  });
}

std::pair<Item, Item> list_pop(const Op& op, const Item& list, const ElementHint& hint) {
  const Value last = list_length(list) - 1;
  if (list.is(Kind::List)) {
    ir::check(folded(list.value > 0), "there is no last element in a list of 0");
    return {with_length(list, last, list.contents->bound - 1),
            map_leaves(rows_of(list, hint), [&](Value rows) { return row_at(rows, last); })};
  }
  const Item element = list_get(op, list, last, hint);
  return {
      changed(list, {}, [](TensorList& target, Tensors) { target.resize(target.length() - 1); }),
      element};
}

Item list_resize(const Op& op, const Item& list, Value length) {
  length = as_index(length);
  if (list.is(Kind::List)) {
    const Extent from = length_as_extent(op, list);
    return resized(list, from, op.extents(length)[0]);
  }
  return changed(list, {length},
                 [](TensorList& target, Tensors in) { target.resize(number(in[0])); });
}

Value list_stack(const Op& op, const Item& list, const ElementHint& hint) {
  if (has_plain_rows(list)) {
    const Value rows = rows_of(list, hint).value;
    return ir::slice_axis(rows, 0, 0, length_as_extent(op, list));
  }
  return read_packed(op, {packed(list)}, {-1}, hint,
                     [](Tensors in, const formats::PartialShape& shape) {
                       const TensorList& source = list_in(in[0]);
                       return source.stack(first_integers(source.length()), shape);
                     });
}

Value list_gather(const Op& op, const Item& list, Value indices, const ElementHint& hint) {
  indices = as_indices(indices);
  if (!has_plain_rows(list)) {
    const int64_t count = indices.count().is_fixed() ? indices.size() : -1;
    return read_packed(op, {packed(list), indices}, {count}, hint,
                       [](Tensors in, const formats::PartialShape& shape) {
                         return list_in(in[0]).stack(to_ints(in[1]), shape);
                       });
  }
  check_index(list, indices);
  const Value rows = rows_of(list, hint).value;
  const std::optional<Tensor> known = known_tensor(indices);
  if (known && indices.size() <= rows.extent(0) &&
      to_ints(*known) == first_integers(indices.size())) {
    return ir::slice_axis(rows, 0, 0, indices.size());
  }
  return ir::gather(rows, indices, 0);
}

Item list_scatter(const Op& op, const Item& list, Value indices, Value rows, bool may_grow) {
  indices = as_indices(indices);
  require(rows.rank() > 0 && rows.dim(0) == indices.size(),
          "a tensor of shape {} does not have a row for each of {} indices", rows.shape(),
          indices.size());
  const Shape row = subshape(rows.shape(), 1, rows.rank());
  const auto fits = [&](const Item& held) {
    return held.value.shape() == joined({list.contents->capacity.fixed()}, row);
  };
  if (!has_plain_rows(list) || !std::ranges::all_of(list.contents->parts, fits)) {
    const auto set = [](TensorList& target, Tensors in, bool grows) {
      const Shape element = subshape(in[1].shape(), 1, in[1].rank());
      int64_t next = 0;
      for (int64_t index : to_ints(in[0])) {
        if (grows && index >= target.length()) target.resize(index + 1);
        target.set(index, rows_from(in[1], next++, 1).reshaped(element));
      }
    };
    return changed(list, {indices, rows}, set, may_grow);
  }
  require_element(list.contents->type, rows.dtype(), row);
  Item target = list;
  if (may_grow && indices.size() > 0) {
    const Extent length = length_as_extent(op, list);
    const int64_t last = number(op.constant(ir::reduce_all(Fn::Max, indices)));
    if (last >= length) target = resized(list, length, last + 1);
  }
  check_index(target, indices);
  const std::optional<Tensor> known = known_tensor(indices);
  if (known && indices.size() == target.contents->capacity &&
      to_ints(*known) == first_integers(indices.size())) {
    return with_rows(target, Item::of(rows));
  }
  const Value before = rows_of(target, {rows.dtype(), row}).value;
  std::optional<Value> is_set = set_rows(target);
  if (is_set) is_set = ir::scatter(*is_set, indices, flags(list, indices.size(), true), Fn::None);
  return with_rows(target, Item::of(ir::scatter(before, indices, rows, Fn::None)), is_set);
}

Values list_concat(const Op& op, const Item& list, const ElementHint& hint,
                   const Shape& unset_lengths) {
  if (!has_plain_rows(list) || list.contents->parts.empty()) {
    if (!hint.shape || hint.shape->empty()) {
      return op.between_stages({packed(list)}, [hint, unset_lengths](Tensors in, Workers& workers) {
        return concatenated(in, workers, hint.dtype, hint.shape, unset_lengths);
      });
    }
    Shape shape = *hint.shape;
    shape[0] = -1;
    return op.dynamic({packed(list)},
                      {found_type(hint.dtype, shape), found_type(DType::I64, {-1}, 1)},
                      Routine("concatenated", concatenated, hint.dtype, hint.shape, unset_lengths));
  }
  const Value rows = list_stack(op, list, hint);
  require(rows.rank() > 1, "scalars cannot be concatenated");
  const Extents shape =
      joined({rows.extent(0) * rows.extent(1)}, subshape(rows.extents(), 2, rows.rank()));
  return {ir::reshape(rows, shape),
          ir::broadcast_to(ir::integer(op.graph(), DType::I64, rows.extent(1)), {rows.extent(0)})};
}

Item list_split(const Op& op, Value joined_rows, Value lengths, const ListType& type) {
  require(joined_rows.rank() > 0 && lengths.rank() == 1,
          "cannot split shape {} by lengths of shape {}", joined_rows.shape(), lengths.shape());
  const Shape counts = to_ints(op.constant(lengths));
  const int64_t total = joined_rows.dim(0);
  const auto is_sane = [&](int64_t count) { return count >= 0 && count <= total; };
  require(
      std::ranges::all_of(counts, is_sane) && std::reduce(counts.begin(), counts.end()) == total,
      "the lengths {} do not add up to {}", counts, total);
  if (!counts.empty() && std::ranges::count(counts, counts[0]) == std::ssize(counts)) {
    const Shape row = subshape(joined_rows.shape(), 1, joined_rows.rank());
    return list_of_rows(ir::reshape(joined_rows, joined({std::ssize(counts), counts[0]}, row)),
                        type);
  }
  const auto cut = [](TensorList& target, Tensors in, const Shape& sizes) {
    int64_t begin = 0;
    for (int64_t i = 0; i < std::ssize(sizes); begin += sizes[i++])
      target.set(i, rows_from(in[0], begin, sizes[i]));
  };
  return changed(reserved_list(op.graph(), type, std::ssize(counts)), {joined_rows}, cut, counts);
}

}  // namespace headrace::lower
