#include "lower/graph/aliases.h"

#include <algorithm>

#include "lower/op.h"

namespace headrace::lower {
namespace {

using Variables = std::shared_ptr<const std::set<int>>;

// Most nodes add nothing to what their inputs know, and so share their set.
Variables joined(const Variables& a, const Variables& b) {
  if (!a || !b || a == b) return a ? a : b;
  if (std::ranges::includes(*a, *b)) return a;
  auto both = std::make_shared<std::set<int>>(*a);
  both->insert(b->begin(), b->end());
  return both;
}

}  // namespace

void Aliases::note(int unit, std::span<const int> dependencies) {
  Variables written;
  for (const int dependency : dependencies) {
    if (const auto found = after_.find(dependency); found != after_.end())
      written = joined(written, found->second);
  }
  if (written) before_[unit] = after_[unit] = written;
  if (unit >= source_->size()) return;

  const std::string& op = (*source_)[unit].op;
  if (op == "Variable" || op == "VariableV2") {
    has_variables_ = true;
    aliases_[unit] = {unit, true};
  }
  if (!has_variables_) return;
  const std::vector<Edge>& inputs = source_->inputs(unit);
  const OpDef* def = op_table().find(op);
  // A reference enters a loop only to be written there.
  std::vector<int> writes = op == "RefEnter" ? std::vector{0} : std::vector<int>{};
  if (def != nullptr)
    writes.insert(writes.end(), def->written_inputs.begin(), def->written_inputs.end());
  for (const int position : writes) {
    const auto target = position < std::ssize(inputs) ? alias_of(inputs[position]) : std::nullopt;
    if (!target || !target->is_reference) continue;
    written_.insert(target->variable);
    written = joined(written, std::make_shared<std::set<int>>(std::set{target->variable}));
    after_[unit] = written;
  }

  const auto first = inputs.empty() ? std::nullopt : alias_of(inputs[0]);
  if (!first) return;
  if (op == "Identity" || op == "Switch") {
    aliases_[unit] = {first->variable, false};
  } else if (op == "RefIdentity" || op == "RefSwitch" || (!writes.empty() && op != "CountUpTo")) {
    aliases_[unit] = *first;
  }
}

std::optional<Aliases::Alias> Aliases::alias_of(const Edge& edge) const {
  if (edge.kind != Edge::Kind::Data || is_given_(edge)) return std::nullopt;
  const auto found = aliases_.find(edge.node);
  return found == aliases_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int> Aliases::stale(const Edge& edge, const std::set<int>& written) const {
  const auto alias = alias_of(edge);
  if (!alias || alias->is_reference || !written.contains(alias->variable)) return std::nullopt;
  return alias->variable;
}

std::optional<int> Aliases::stale_input(int reader, const Edge& input) const {
  const auto found = before_.find(reader);
  return found == before_.end() ? std::nullopt : stale(input, *found->second);
}

std::optional<int> Aliases::stale_result(const Edge& result) const {
  return stale(result, written_);
}

}  // namespace headrace::lower
