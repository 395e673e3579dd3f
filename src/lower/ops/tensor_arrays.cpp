// TensorFlow 1's arrays and stacks. Each is a list held in a state that lasts for one call. The
// flow values that order their ops carry nothing, since the ops keep their order anyway.

#include "lower/graph/functions.h"
#include "lower/lists/list.h"
#include "lower/lists/variants.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

Value flow(const Op& op) { return ir::scalar(op.graph(), DType::F32, 0); }

State& array_of(const Op& op) {
  State& state = op.site().state_at(0);
  require(state.role == State::Role::Local, "input 0 is not a TensorArray or a stack");
  return state;
}

Item contents_of(const Op& op) { return op.site().lowering().read_initialized(array_of(op)); }
void store(const Op& op, Item list) { op.site().lowering().write(array_of(op), std::move(list)); }

// What an array's ops need to know of it is in its state's name, which its handle leads to.
constexpr std::string_view kGrowing = "growing ";
constexpr std::string_view kGradient = " gradient ";
bool may_grow(const State& array) { return array.name.starts_with(kGrowing); }
bool is_gradient(const State& array) { return array.name.find(kGradient) != std::string::npos; }

Resources::Handle gradient_of(const Op& op, const State& array, std::string_view source) {
  return op.site().resources().state(State::Role::Local,
                                     fmt::format("{}{}{}", array.name, kGradient, source));
}

// Gradients are created with their array, so that a loop which asks for one does not create it.
void initialize(const Op& op, State& array, const Item& list, int orders) {
  op.site().lowering().write(array, list);
  if (orders == 0) return;
  for (const std::string& source : op.site().lowering().context().program->gradient_sources) {
    initialize(op, *gradient_of(op, array, source).state, list, orders - 1);
  }
}

Values create_array(const Op& op) {
  const OpNode& node = op.site().node();
  const bool grows = op.attr_bool("dynamic_size", false);
  const Resources::Handle handle = op.site().resources().state(
      State::Role::Local,
      fmt::format("{}array {}#{}", grows ? kGrowing : "", node.origin->node, node.serial));
  Item list = reserved_list(op.graph(), {op.attr_dtype("dtype"), op.attr_shape("element_shape")},
                            op.integer(0));
  const size_t sources = op.site().lowering().context().program->gradient_sources.size();
  initialize(op, *handle.state, list, sources > 1 && sources <= 16 ? 2 : 1);
  return {ir::constant(op.graph(), handle.constant), flow(op)};
}

Values gradient(const Op& op) {
  Lowering& lowering = op.site().lowering();
  const State& array = array_of(op);
  const Item list = contents_of(op);
  const Resources::Handle handle = gradient_of(op, array, op.attr_string("source"));
  Item sums = lowering.read_initialized(*handle.state);
  // What is never written must read as zeros in the shapes of the array's own elements.
  if (sums.is(Kind::List) && sums.contents->parts.empty()) sums = zeros_like(list);
  lowering.write(*handle.state, sums);
  return {ir::constant(op.graph(), handle.constant), flow(op)};
}

ElementHint hint_of(const Op& op) {
  return {op.attr_dtype("dtype"), op.attr_shape("element_shape")};
}

Value write(const Op& op) {
  const State& array = array_of(op);
  const Item list = contents_of(op);
  Item value = Item::of(op[2]);
  if (is_gradient(array)) {
    value = sum_of(list_get(op, list, op[1], {op[2].dtype(), op[2].shape()}), value);
  }
  store(op, list_set(list, op[1], value, may_grow(array) && !is_gradient(array)));
  return flow(op);
}

Value scatter(const Op& op, Value indices, Value rows) {
  const State& array = array_of(op);
  const Item list = contents_of(op);
  require(rows.rank() > 0, "a scalar has no rows to scatter");
  if (is_gradient(array)) {
    const ElementHint hint{rows.dtype(), subshape(rows.shape(), 1, rows.rank())};
    rows = sum_of(Item::of(list_gather(op, list, indices, hint)), Item::of(rows)).value;
  }
  store(op, list_scatter(op, list, indices, rows, may_grow(array) && !is_gradient(array)));
  return flow(op);
}

Values concat(const Op& op) {
  formats::PartialShape shape = op.attr_shape("element_shape_except0");
  if (shape) shape->insert(shape->begin(), -1);
  return list_concat(op, contents_of(op), {op.attr_dtype("dtype"), shape}, {});
}

Value split(const Op& op) {
  const Item before = contents_of(op);
  if (!may_grow(array_of(op))) {
    const int64_t length = length_as_extent(op, before).fixed();
    require(length == op[2].size(), "cannot split into {} pieces an array of {}", op[2].size(),
            length);
  }
  const Item pieces = list_split(op, op[1], op[2], {op[1].dtype()});
  store(op, is_gradient(array_of(op)) ? sum_of(before, pieces) : pieces);
  return flow(op);
}

Value create_stack(const Op& op) {
  const Resources::Handle handle = op.site().own_state(State::Role::Local);
  op.site().lowering().write(*handle.state,
                             reserved_list(op.graph(), {op.attr_dtype("elem_type")}, 0));
  return ir::constant(op.graph(), handle.constant);
}

void push(const Op& op) {
  const Item element = op.site().input(1);
  // One node's arrays share one state, so the array of an earlier iteration is gone by now.
  if (element.is(Kind::Tensor) && element.value.dtype() == DType::Resource) {
    const auto* state = dynamic_cast<const State*>(op.resource_at(1).get());
    if (state != nullptr && state->role == State::Role::Local) {
      fail(ErrorCode::Unimplemented,
           "headrace cannot run TensorFlow 1's gradient of a TensorArray that is created inside a "
           "loop; export the model with TensorFlow 2's control flow");
    }
  }
  store(op, list_push(contents_of(op), element));
  op.site().give({element});
}

void pop(const Op& op) {
  const auto [rest, element] = list_pop(op, contents_of(op), {op.attr_dtype("elem_type")});
  store(op, rest);
  op.site().give({element});
}

}  // namespace

void add_tensor_arrays(OpTable& table) {
  for (const std::string version : {"", "V2", "V3"}) {
    const auto add = [&](const std::string& name, auto rule) -> OpDef& {
      return table.add(fmt::format("TensorArray{}{}", name, version), rule).stateful();
    };
    add("", create_array).outputs({{"handle"}, {"flow"}});
    add("Grad", gradient).outputs({{"grad_handle"}, {"flow_out"}});
    add("Write", write);
    add("Read", [](const Op& op) {
      op.site().give({list_get(op, contents_of(op), op[1], {op.attr_dtype("dtype")})});
    });
    add("Gather",
        [](const Op& op) { return list_gather(op, contents_of(op), op[1], hint_of(op)); });
    add("Scatter", [](const Op& op) { return scatter(op, op[1], op[2]); });
    add("Concat", concat).outputs({{"value"}, {"lengths"}});
    add("Split", split);
    add("Size", [](const Op& op) { return list_length(contents_of(op)); });
    add("Close", [](const Op&) {});
  }
  table
      .add("TensorArrayPack",
           [](const Op& op) { return list_stack(op, contents_of(op), hint_of(op)); })
      .stateful();
  table
      .add("TensorArrayUnpack",
           [](const Op& op) {
             return scatter(op, ir::iota(op.graph(), DType::I32, {op[1].dim(0)}), op[1]);
           })
      .stateful();

  for (const std::string version : {"", "V2"}) {
    table.add("Stack" + version, create_stack).stateful();
    table.add("StackPush" + version, push).stateful();
    table.add("StackPop" + version, pop).stateful();
    table.add("StackClose" + version, [](const Op&) {});
  }
}

}  // namespace headrace::lower
