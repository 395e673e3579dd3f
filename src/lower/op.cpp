#include "lower/op.h"

#include <algorithm>
#include <utility>

#include "lower/site.h"

namespace headrace::lower {
namespace {

// The first element of one of an attribute's lists.
template <class T, class List>
T single(const Op& op, std::string_view name, List formats::AttrValue::* list,
         const std::optional<T>& otherwise) {
  const formats::AttrValue* attr = op.find_attr(name);
  if (attr == nullptr) {
    if (!otherwise) fail("the attribute \"{}\" is missing", name);
    return *otherwise;
  }
  require(!(attr->*list).empty(), "the attribute \"{}\" has the wrong type", name);
  return (attr->*list).front();
}

DType supported(formats::DataType type) {
  const std::optional<DType> dtype = type.dtype();
  if (!dtype) fail(ErrorCode::Unimplemented, "TensorFlow's dtype {} is not supported", type.code);
  return *dtype;
}

}  // namespace

const formats::NodeDef& Op::node() const { return *site_->node().def; }
ir::Graph& Op::graph() const { return site_->lowering().graph(); }
int Op::producer() const { return site_->lowering().context().program->graph->producer; }
int Op::num_inputs() const { return static_cast<int>(site_->node().inputs.size()); }

Value Op::operator[](int i) const { return packed(site_->input(i)); }

Values Op::inputs(int begin, int end) const {
  if (end < 0) end += num_inputs() + 1;
  require(begin >= 0 && begin <= end, "{} inputs are too few", num_inputs());
  Values values;
  for (int i = begin; i < end; ++i) values.push_back((*this)[i]);
  return values;
}

bool Op::is_used(int output) const {
  const std::vector<Slot>& outputs = site_->node().outputs;
  return output < std::ssize(outputs) && outputs[output] != kNoSlot;
}

const formats::AttrValue* Op::find_attr(std::string_view name) const {
  const auto found = node().attrs.find(name);
  return found == node().attrs.end() ? nullptr : &found->second;
}

int64_t Op::attr_int(std::string_view name, std::optional<int64_t> otherwise) const {
  return single(*this, name, &formats::AttrValue::ints, otherwise);
}

float Op::attr_float(std::string_view name, std::optional<float> otherwise) const {
  return single(*this, name, &formats::AttrValue::floats, otherwise);
}

bool Op::attr_bool(std::string_view name, std::optional<bool> otherwise) const {
  return single(*this, name, &formats::AttrValue::bools, otherwise);
}

std::string Op::attr_string(std::string_view name, const char* otherwise) const {
  return single(*this, name, &formats::AttrValue::strings,
                otherwise == nullptr ? std::nullopt : std::optional<std::string>(otherwise));
}

DType Op::attr_dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && find_attr(name) == nullptr) return *otherwise;
  return supported(single<formats::DataType>(*this, name, &formats::AttrValue::types, {}));
}

formats::PartialShape Op::attr_shape(std::string_view name) const {
  const formats::AttrValue* attr = find_attr(name);
  return attr == nullptr || attr->shapes.empty() ? std::nullopt : attr->shapes[0];
}

Shape Op::attr_ints(std::string_view name, Shape otherwise) const {
  const formats::AttrValue* attr = find_attr(name);
  if (attr == nullptr) return otherwise;
  return attr->ints;
}

std::vector<DType> Op::attr_dtypes(std::string_view name) const {
  std::vector<DType> dtypes;
  if (const formats::AttrValue* attr = find_attr(name)) {
    for (formats::DataType type : attr->types) dtypes.push_back(supported(type));
  }
  return dtypes;
}

Tensor Op::constant(Value value) const { return site_->constant(value); }
std::optional<Tensor> Op::if_known(Value value) const { return site_->if_known(value); }

Shape Op::ints(int input) const { return extents(input).fixed(); }
int64_t Op::integer(int input) const { return extent(input).fixed(); }
Extents Op::extents(Value value) const { return site_->extents(value); }

Extents Op::extents(int input) const {
  const Value value = (*this)[input];
  require(is_integer(value.dtype()) || value.dtype() == DType::Bool,
          "input {} must hold integers, not {}", input, value.dtype());
  return extents(value);
}

Extent Op::extent(int input) const {
  const Value value = (*this)[input];
  require(value.count() == 1, "input {} must be one integer, but has shape {}", input,
          value.extents());
  return extents(input)[0];
}

Extents Op::counts(Value value, std::string_view what) const {
  require(is_integer(value.dtype()), "{} must be integers, not {}", what, value.dtype());
  return site_->counts(value, what);
}

Values Op::dynamic(const Values& inputs, const std::vector<FoundType>& results, Routine routine,
                   bool effect) const {
  return site_->dynamic(inputs, results, std::move(routine), effect);
}

Values Op::between_stages(const Values& inputs, HostFn fn, bool effect) const {
  return site_->between_stages(inputs, std::move(fn), effect);
}

Value Op::read_variable(int input) const {
  // Freezing, or feeding, puts a tensor where a reference was.
  const Item item = site_->raw_input(input);
  if (item.is(Item::Kind::Tensor) && item.value.dtype() != DType::Resource) return item.value;
  return packed(site_->lowering().read_initialized(site_->state_at(input)));
}

void Op::write_variable(int input, Value value) const { site_->write_variable(input, value); }

Value Op::read_state(const std::function<Tensor()>& initial) const {
  State& state = *site_->own_state(State::Role::Private).state;
  Lowering& lowering = site_->lowering();
  VariableView& variables = *lowering.context().variables;
  if (!variables.value_of(state).defined()) variables.initialize(state, initial());
  return lowering.read_initialized(state).value;
}

void Op::write_state(Value value) const {
  site_->lowering().write(*site_->own_state(State::Role::Private).state, Item::of(value));
}

Value Op::resource(const std::function<ObjectPtr()>& create) const {
  const std::string key = resource_key(node(), site_->node().origin->node);
  return ir::constant(graph(), site_->resources().object(key, create));
}

ObjectPtr Op::resource_at(int input) const {
  const Value handle = (*this)[input];
  require(handle.dtype() == DType::Resource && handle.size() > 0, "input {} is not a resource",
          input);
  ObjectPtr object = objects_of(constant(handle))[0];
  require(object != nullptr, "input {} is an empty resource handle", input);
  return object;
}

void check_indices(Value indices, const Extent& end, std::string_view what) {
  require(is_integer(indices.dtype()), "{} must be integers, not {}", what, indices.dtype());
  if (indices.dtype() != DType::I32 || !shown_at_most(end, INT32_MAX))
    indices = ir::cast(indices, DType::I64);
  const auto report = [](std::span<const Tensor> details, const std::string& name) {
    const int64_t limit = to_ints(details[1])[0];
    const std::vector<int64_t> values = to_ints(details[0]);
    const auto bad = std::ranges::find_if(values, [&](int64_t i) { return i < 0 || i >= limit; });
    HR_ASSERT(bad != values.end());
    Shape position = strides_of(details[0].shape());
    int64_t offset = bad - values.begin();
    for (int64_t& stride : position) stride = std::exchange(offset, offset % stride) / stride;
    fail("{}{} = {} is not in [0, {})", name, position.empty() ? "" : shape_text(position), *bad,
         limit);
  };
  ir::check(indices >= 0 && indices < end, {indices, ir::integer(indices.graph(), DType::I64, end)},
            Routine("report_index", report, std::string(what)));
}

}  // namespace headrace::lower
