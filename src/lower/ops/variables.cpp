// Resource variables and TensorFlow 1's reference variables.

#include "lower/graph/objects.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

Value handle_of(const Op& op) {
  const std::string key = resource_key(op.node(), op.site().node().origin->node);
  return ir::constant(op.graph(), op.site().resources().state(State::Role::Variable, key).constant);
}

void temporary(const Op& op) {
  const Resources::Handle handle = op.site().own_state(State::Role::Local);
  const Type type{op.attr_dtype("dtype"), unset_shape(op.attr_shape("shape"))};
  op.site().lowering().write(*handle.state, Item::of(ir::zeros(op.graph(), type)));
  op.site().give({{Kind::Reference, ir::constant(op.graph(), handle.constant)}});
}

Item current(const Op& op) { return op.site().lowering().read(op.site().state_at(0)); }

Value read(const Op& op) {
  const Value value = op.read_variable(0);
  const DType dtype = op.attr_dtype("dtype", value.dtype());
  require(value.dtype() == dtype, "the variable holds {}, not {}", value.dtype(), dtype);
  return value;
}

Value assign(const Op& op, bool keeps_shape) {
  const Value value = op[1];
  const Item old = current(op);
  if (old.is(Kind::Tensor)) {
    require(old.value.dtype() == value.dtype(), "cannot assign {} to a variable of {}",
            value.dtype(), old.value.dtype());
    require(!keeps_shape || old.value.extents() == value.extents(),
            "cannot assign shape {} to a variable of shape {}", value.extents(),
            old.value.extents());
  }
  op.write_variable(0, value);
  return value;
}

Value update(const Op& op, Fn fn) {
  const Value old = op.read_variable(0);
  require(old.extents() == op[1].extents(), "cannot update a variable of shape {} with shape {}",
          old.extents(), op[1].extents());
  const Value value = ir::binary(fn, old, op[1]);
  op.write_variable(0, value);
  return value;
}

Value is_initialized(const Op& op) {
  const Item item = op.site().raw_input(0);
  const bool is_frozen = item.is(Kind::Tensor) && item.value.dtype() != DType::Resource;
  return ir::integer(op.graph(), DType::Bool, is_frozen || !current(op).is(Kind::Absent) ? 1 : 0);
}

Value count_up_to(const Op& op) {
  const Value old = op.read_variable(0);
  require(old.rank() == 0 && is_integer(old.dtype()), "the counter must be an integer scalar");
  const int64_t limit = op.attr_int("limit");
  ir::check(ir::cast(old, DType::I64) < limit, fmt::format("reached the limit of {}", limit),
            ErrorCode::OutOfRange);
  op.write_variable(0, old + 1);
  return old;
}

}  // namespace

void add_variables(OpTable& table) {
  table.add("VarHandleOp", handle_of);
  for (const char* name : {"Variable", "VariableV2"}) {
    table.add(name, [](const Op& op) { op.site().give({{Kind::Reference, handle_of(op)}}); });
  }
  table.add("TemporaryVariable", temporary).stateful();
  table.add("DestroyTemporaryVariable", [](const Op& op) { return op[0]; }).stateful();

  table.add("ReadVariableOp", read).stateful();
  table
      .add("_ReadVariablesOp",
           [](const Op& op) {
             Values values;
             for (int i = 0; i < op.num_inputs(); ++i) values.push_back(op.read_variable(i));
             return values;
           })
      .stateful();
  table
      .add("VariableShape",
           [](const Op& op) {
             return ir::integers(op.graph(), op.attr_dtype("out_type", DType::I32),
                                 op.read_variable(0).extents());
           })
      .stateful();
  table.add("VarIsInitializedOp", is_initialized).stateful();
  table.add("IsVariableInitialized", is_initialized).stateful();
  table.add("DisableCopyOnRead", [](const Op&) {});

  table.add("Assign", [](const Op& op) { return assign(op, op.attr_bool("validate_shape", true)); })
      .writes({0});
  table
      .add("AssignVariableOp",
           [](const Op& op) { assign(op, op.attr_bool("validate_shape", false)); })
      .writes({0});
  for (const std::string suffix : {"", "VariableOp"}) {
    table.add("AssignAdd" + suffix, [](const Op& op) { return update(op, Fn::Add); }).writes({0});
    table.add("AssignSub" + suffix, [](const Op& op) { return update(op, Fn::Sub); }).writes({0});
  }
  table.add("CountUpTo", count_up_to).writes({0});
  table.add("ResourceCountUpTo", count_up_to).writes({0});

  // Calls that write variables take turns already, so a critical section has nothing to lock.
  table.add("MutexV2", [](const Op& op) { return ir::zeros(op.graph(), {DType::Resource, {}}); });
  table.add("MutexLock", [](const Op& op) { return ir::zeros(op.graph(), {DType::Variant, {}}); });
  table.add("ConsumeMutexLock", [](const Op&) {});
}

}  // namespace headrace::lower
