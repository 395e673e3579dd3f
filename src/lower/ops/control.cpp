// Loops, branches and optionals. TensorFlow 1's frames reach here as While nodes. Its conditionals
// are followed one way at a time: the stage ends at a Switch whose predicate is not known.

#include "lower/control/control.h"

#include <algorithm>

#include "lower/graph/objects.h"
#include "lower/lists/list.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

void route(const Op& op, const Item& data, int64_t count, int64_t taken) {
  Items outputs(count, {Kind::Dead});
  outputs[taken] = data;
  op.site().give(std::move(outputs));
}

void switch_on(const Op& op, const Item& data) {
  require(op[1].type() == Type{DType::Bool, {}}, "the predicate must be a bool scalar, not {}{}",
          op[1].dtype(), op[1].shape());
  route(op, data, 2, op.integer(1));
}

void switch_n(const Op& op) {
  const int64_t count = op.attr_int("num_outs");
  require(count > 0 && count <= kMaxProgramNodes, "a switch cannot have {} outputs", count);
  const int64_t index = op.integer(1);
  route(op, op.site().input(0), count, index >= 0 && index < count ? index : count - 1);
}

void merge(const Op& op, bool keeps_reference) {
  int taken = 0;
  while (op.site().raw_input(taken).is(Kind::Dead)) ++taken;
  op.site().give({keeps_reference ? op.site().raw_input(taken) : op.site().input(taken),
                  Item::of(ir::integer(op.graph(), DType::I32, taken))});
}

Value flag(const Op& op, bool value) { return ir::integer(op.graph(), DType::Bool, value ? 1 : 0); }

void optional_from_value(const Op& op) {
  Items components;
  for (int i = 0; i < op.num_inputs(); ++i) components.push_back(op.site().input(i));
  op.site().give({make_optional(flag(op, true), std::move(components))});
}

Value optional_has_value(const Op& op) {
  if (const Item item = op.site().input(0); item.is(Kind::Optional)) return item.value;
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers&) {
    *out[0].data<bool>() = components_in(in[0]) != nullptr;
  };
  return ir::call(op.graph(), {{"has_value", run}, {{DType::Bool, {}}}}, {op[0]})[0];
}

// Whether the components have the dtypes and the shapes that the node expects.
bool is_expected(const Op& op, const Items& components) {
  const std::vector<DType> dtypes = op.attr_dtypes("output_types");
  const formats::AttrValue* shapes = op.find_attr("output_shapes");
  if (dtypes.size() != components.size()) return false;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    const Item& component = components[i];
    if (dtypes[i] != (component.contents ? DType::Variant : component.value.dtype())) return false;
    if (component.contents || shapes == nullptr || i >= shapes->shapes.size()) continue;
    const auto fits = [](int64_t wanted, const Extent& extent) {
      return wanted < 0 || extent == wanted;
    };
    const formats::PartialShape& shape = shapes->shapes[i];
    if (shape && !std::ranges::equal(*shape, component.value.extents(), fits)) return false;
  }
  return true;
}

// The input, or the only one of its alternatives that the node can mean. Otherwise Absent.
Item meant_optional(const Op& op) {
  Item item = op.site().input(0);
  if (!item.is(Kind::Optional) || !item.contents->has_alternatives) return item;
  Items fitting = item.contents->parts;
  std::erase_if(fitting, [&](const Item& part) { return !is_expected(op, part.contents->parts); });
  return fitting.size() == 1 ? fitting[0] : Item();
}

constexpr const char* kEmpty = "the optional has no value";

const std::vector<Tensor>& held_by(const Tensor& optional) {
  const std::vector<Tensor>* components = components_in(optional);
  if (components == nullptr) fail("{}", kEmpty);
  return *components;
}

std::vector<Tensor> copy_components(std::span<const Tensor> in, Workers& /*workers*/,
                                    const std::vector<DType>& dtypes,
                                    const std::vector<Shape>& shapes) {
  const std::vector<Tensor>& components = held_by(in[0]);
  require(components.size() == dtypes.size(), "the optional has {} components, not {}",
          components.size(), dtypes.size());
  std::vector<Tensor> copies;
  copies.reserve(dtypes.size());
  for (size_t i = 0; i < dtypes.size(); ++i)
    copies.push_back(as_declared(components[i], dtypes[i], shapes[i]).clone());
  return copies;
}

Values unpack_optional(const Op& op) {
  const std::vector<DType> dtypes = op.attr_dtypes("output_types");
  std::vector<Shape> shapes;
  if (const formats::AttrValue* declared = op.find_attr("output_shapes")) {
    for (const formats::PartialShape& shape : declared->shapes) {
      if (shape) shapes.push_back(*shape);
    }
  }
  if (dtypes.empty() || shapes.size() != dtypes.size()) {
    return op.between_stages({op[0]},
                             [](std::span<const Tensor> in, Workers&) { return held_by(in[0]); });
  }
  std::vector<FoundType> types;
  types.reserve(dtypes.size());
  for (size_t i = 0; i < dtypes.size(); ++i)
    types.push_back(found_type(dtypes[i], shapes[i], static_cast<int>(i)));
  return op.dynamic({op[0]}, types, Routine("copy_components", copy_components, dtypes, shapes));
}

Values optional_get_value(const Op& op) {
  if (const Item item = meant_optional(op); item.is(Kind::Optional)) {
    require(!item.contents->parts.empty(), "{}", kEmpty);
    ir::check(item.value, kEmpty);
    op.site().give(item.contents->parts);
    return {};
  }
  return unpack_optional(op);
}

}  // namespace

void add_control(OpTable& table) {
  for (const char* name : {"While", "StatelessWhile"}) {
    table.add(name, [](const Op& op) { op.site().give(lower_loop(op.site())); });
  }
  for (const char* name : {"If", "StatelessIf", "Case", "StatelessCase"}) {
    table.add(name, [](const Op& op) { op.site().give(lower_branch(op.site())); });
  }
  for (const char* name : {"PartitionedCall", "StatefulPartitionedCall", "BatchFunction"}) {
    table.add(name, [](const Op&) { fail(ErrorCode::Internal, "the call was not inlined"); });
  }
  table.add("ToBool", [](const Op& op) { return truth_of(op[0]); });

  for (const std::string name : {"Enter", "Exit", "NextIteration"}) {
    table.add(name, [](const Op& op) { op.site().give({op.site().input(0)}); });
    table.add("Ref" + name, [](const Op& op) { op.site().give({op.site().raw_input(0)}); });
  }
  table.add("LoopCond", [](const Op& op) { return op[0]; });
  table.add("ControlTrigger", [](const Op&) {});
  const std::vector<OutputDef> sides = {{"output_false"}, {"output_true"}};
  table.add("Switch", [](const Op& op) { switch_on(op, op.site().input(0)); }).outputs(sides);
  table.add("RefSwitch", [](const Op& op) { switch_on(op, op.site().raw_input(0)); })
      .outputs(sides);
  table.add("_SwitchN", switch_n);
  const std::vector<OutputDef> choice = {{"output"}, {"value_index"}};
  table.add("Merge", [](const Op& op) { merge(op, false); }).outputs(choice);
  table.add("RefMerge", [](const Op& op) { merge(op, true); }).outputs(choice);

  table.add("OptionalNone",
            [](const Op& op) { op.site().give({make_optional(flag(op, false), {})}); });
  table.add("OptionalFromValue", optional_from_value);
  table.add("OptionalHasValue", optional_has_value);
  table.add("OptionalGetValue", optional_get_value);
}

}  // namespace headrace::lower
