#include "lower/op.h"

namespace headrace::lower {

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage)
#define HR_FAMILY(name) void add_##name(OpTable& table);
#include "lower/families.inc"
#undef HR_FAMILY

OpDef& OpDef::outputs(std::vector<OutputDef> defs) {
  output_defs = std::move(defs);
  return *this;
}

OpDef& OpDef::stateful() {
  is_stateful = true;
  return *this;
}

OpDef& OpDef::writes(std::vector<int> inputs) {
  written_inputs = std::move(inputs);
  return stateful();
}

OpDef& OpTable::add_multiple(std::string_view name, std::function<Values(const Op&)> rule) {
  if (ops_.contains(name)) fail(ErrorCode::Internal, "the op {} has two rules", name);
  return ops_[std::string(name)] = {.rule = std::move(rule), .family = family_};
}

OpDef& OpTable::add_single(std::string_view name, std::function<Value(const Op&)> rule) {
  return add_multiple(name, [rule = std::move(rule)](const Op& op) { return Values{rule(op)}; });
}

OpDef& OpTable::add_void(std::string_view name, std::function<void(const Op&)> rule) {
  return add_multiple(name, [rule = std::move(rule)](const Op& op) {
    rule(op);
    return Values{};
  });
}

const OpDef* OpTable::find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : &found->second;
}

const OpTable& op_table() {
  static const OpTable table = [] {
    OpTable ops;
// NOLINTNEXTLINE(cppcoreguidelines-macro-usage)
#define HR_FAMILY(name)    \
  ops.begin_family(#name); \
  add_##name(ops);
#include "lower/families.inc"
#undef HR_FAMILY
    return ops;
  }();
  return table;
}

}  // namespace headrace::lower
