// TensorFlow 2's lists, on which tf.TensorArray and the gradients of loops are built.

#include "lower/lists/list.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

Item list_at(const Op& op, int input) {
  Item item = op.site().input(input);
  require(item.is_variant() && !item.is(Kind::Optional), "input {} is not a list", input);
  return item;
}

void give(const Op& op, Item item) { op.site().give({std::move(item)}); }

ListType type_of(const Op& op, int shape_input) {
  return {op.attr_dtype("element_dtype"), partial_shape_of(op.constant(op[shape_input]))};
}

// The shape is worth ending the stage for only if nothing else can tell it.
ElementHint hint_of(const Op& op, int shape_input) {
  ElementHint hint{op.attr_dtype("element_dtype")};
  const Item list = list_at(op, 0);
  // Files from before TensorFlow 1.13 do not have this input.
  if (shape_input >= op.num_inputs()) return hint;
  const bool is_needed = !list.is(Kind::List) || (list.contents->parts.empty() &&
                                                  !is_complete(list.contents->type.element_shape));
  if (is_needed) hint.shape = partial_shape_of(op.constant(op[shape_input]));
  return hint;
}

void empty_list(const Op& op) {
  ListType type = type_of(op, 0);
  // A bound that is not known yet would only turn a mistake into an error.
  if (op.num_inputs() > 1) type.max_length = known_integer(op[1]).value_or(-1);
  give(op, reserved_list(op.graph(), std::move(type), 0));
}

Tensor shape_tensor(const formats::PartialShape& shape) {
  return shape ? Tensor::of(*shape) : Tensor::scalar<int64_t>(-1);
}

Value element_shape(const Op& op) {
  const Item list = list_at(op, 0);
  const auto read = [](std::span<const Tensor> in, Workers&) {
    return std::vector{shape_tensor(list_in(in[0]).type().element_shape)};
  };
  const Value shape =
      list.is(Kind::List)
          ? ir::constant(op.graph(), shape_tensor(list.contents->type.element_shape))
          : op.between_stages({list.value}, read)[0];
  return ir::cast(shape, op.attr_dtype("shape_type"));
}

void pop_back(const Op& op) {
  const auto [rest, element] = list_pop(op, list_at(op, 0), hint_of(op, 1));
  op.site().give({rest, element});
}

// No rows at all are an error unless the list or the op declares their whole shape.
Value checked_rows(const Op& op, Value rows, int shape_input) {
  const Item list = list_at(op, 0);
  if (!list.is(Kind::List) || !rows.extent(0).may_be_zero() || shape_input >= op.num_inputs())
    return rows;
  const std::optional<Tensor> hint = known_tensor(op[shape_input]);
  if (hint && !is_complete(merged(list.contents->type.element_shape, partial_shape_of(*hint)))) {
    ir::check(ir::integer(op.graph(), DType::I64, rows.extent(0)) > 0,
              "there are no elements to stack, and their shape is not fully known");
  }
  return rows;
}

Value gather(const Op& op) {
  return checked_rows(op, list_gather(op, list_at(op, 0), op[1], hint_of(op, 2)), 2);
}

Value stack(const Op& op) {
  const Value rows = checked_rows(op, list_stack(op, list_at(op, 0), hint_of(op, 1)), 1);
  const int64_t expected = op.attr_int("num_elements", -1);
  require(expected < 0 || rows.extent(0) == expected,
          "expected a list of {} elements, got one of {}", expected, rows.extent(0));
  return rows;
}

void scatter(const Op& op) {
  const ListType type = type_of(op, 2);
  const int64_t length = op.num_inputs() > 3 ? op.integer(3) : -1;
  require(length >= -1, "a list cannot have {} elements", length);
  const Item list = reserved_list(op.graph(), type, std::max<int64_t>(length, 0));
  give(op, list_scatter(op, list, op[1], op[0], length < 0));
}

Values concat(const Op& op) {
  const DType dtype = op.attr_dtype("element_dtype");
  if (op.num_inputs() == 1)
    return list_concat(op, list_at(op, 0), {dtype, op.attr_shape("element_shape")}, {});
  const formats::PartialShape shape = partial_shape_of(op.constant(op[1]));
  return list_concat(op, list_at(op, 0), {dtype, shape}, op.ints(2));
}

// The ops on batches of lists, which tf.vectorized_map makes.
using Change = void (*)(TensorList& list, int64_t position, const Tensor& second_input);

Value each_list(const Op& op, Change function) {
  require(op[0].dtype() == DType::Variant, "input 0 does not hold lists");
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers&, Change change) {
    for (int64_t i = 0; i < in[0].size(); ++i) {
      TensorList list = list_in(object_tensor(DType::Variant, objects_of(in[0])[i]));
      change(list, i, in[1]);
      copy_elements(out[0], i, list_tensor(std::move(list)), 0, 1);
    }
  };
  return ir::call(op.graph(), {{"lists", run, function}, {op[0].type()}}, {op[0], op[1]})[0];
}

void append(TensorList& list, const Tensor& element) {
  list.resize(list.length() + 1);
  list.set(list.length() - 1, element);
}

Value concat_lists(const Op& op) {
  require(op[0].type() == op[1].type(), "shapes {} and {} differ", op[0].shape(), op[1].shape());
  return each_list(op, [](TensorList& list, int64_t i, const Tensor& others) {
    const Tensor held = object_tensor(DType::Variant, objects_of(others)[i]);
    const TensorList& other = list_in(held);
    for (int64_t k = 0; k < other.length(); ++k) append(list, other.find(k));
  });
}

Value push_back_batch(const Op& op) {
  require(op[0].rank() == 1 && op[1].rank() > 0 && op[0].dim(0) == op[1].dim(0),
          "a tensor of shape {} has no row for each list of shape {}", op[1].shape(),
          op[0].shape());
  return each_list(op, [](TensorList& list, int64_t i, const Tensor& rows) {
    const Tensor row = Tensor::empty(rows.dtype(), subshape(rows.shape(), 1, rows.rank()));
    copy_elements(row, 0, rows, i * row.size(), row.size());
    append(list, row);
  });
}

}  // namespace

void add_lists(OpTable& table) {
  table.add("EmptyTensorList", empty_list);
  table.add("TensorListReserve", [](const Op& op) {
    const ListType type = type_of(op, 0);
    give(op, reserved_list(op.graph(), type, op.extent(1)));
  });
  table.add("TensorListFromTensor",
            [](const Op& op) { give(op, list_of_rows(op[0], type_of(op, 1))); });
  table.add("TensorListLength", [](const Op& op) { return list_length(list_at(op, 0)); });
  table.add("TensorListElementShape", element_shape);
  table.add("TensorListGetItem",
            [](const Op& op) { give(op, list_get(op, list_at(op, 0), op[1], hint_of(op, 2))); });
  table.add("TensorListSetItem", [](const Op& op) {
    give(op, list_set(list_at(op, 0), op[1], op.site().input(2),
                      op.attr_bool("resize_if_index_out_of_bounds", false)));
  });
  table.add("TensorListPushBack",
            [](const Op& op) { give(op, list_push(list_at(op, 0), op.site().input(1))); });
  table.add("TensorListPopBack", pop_back).outputs({{"output_handle"}, {"tensor"}});
  table.add("TensorListResize",
            [](const Op& op) { give(op, list_resize(op, list_at(op, 0), op[1])); });
  table.add("TensorListStack", stack);
  table.add("TensorListGather", gather);
  table.add("TensorListScatter", scatter);
  table.add("TensorListScatterV2", scatter);
  table.add("TensorListScatterIntoExistingList",
            [](const Op& op) { give(op, list_scatter(op, list_at(op, 0), op[2], op[1], true)); });
  table.add("TensorListConcat", concat).outputs({{"tensor"}, {"lengths"}});
  table.add("TensorListConcatV2", concat).outputs({{"tensor"}, {"lengths"}});
  table.add("TensorListSplit",
            [](const Op& op) { give(op, list_split(op, op[0], op[2], type_of(op, 1))); });
  table.add("TensorListConcatLists", concat_lists);
  table.add("TensorListPushBackBatch", push_back_batch);
}

}  // namespace headrace::lower
