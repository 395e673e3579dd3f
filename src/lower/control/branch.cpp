#include <algorithm>

#include "lower/control/control.h"
#include "lower/stages/progress.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

struct Arm {
  /// The results, and then the value of each state that any arm writes.
  Items values;
  std::map<State*, Item> writes;
  std::vector<ir::Id> effects;
  /// Whether it can only raise an error.
  bool fails = false;
};

Value selector_of(const Site& site) {
  const Value selector = packed(site.input(0));
  if (site.node().kind == OpNode::Kind::If) return folded(ir::cast(truth_of(selector), DType::I32));
  require(selector.type() == Type{DType::I32, {}},
          "the branch index of \"{}\" is not an int32 scalar", site.node().origin->node);
  return selector;
}

Items operands_of(const Site& site) {
  Items operands;
  for (int i = 1; i < std::ssize(site.node().inputs); ++i) operands.push_back(site.raw_input(i));
  return operands;
}

Items run_arm(Site& site, const Block& body) {
  Items results = site.lowering().run_block(body, operands_of(site));
  for (Item& result : results) result = site.lowering().dereferenced(result);
  return results;
}

Arm lower_arm(Site& site, const Block& body) {
  Lowering& lowering = site.lowering();
  const Lowering::Mark start = lowering.mark();
  Arm arm;
  try {
    arm.values = run_arm(site, body);
    for (State* state : lowering.written_since(start)) arm.writes[state] = lowering.read(*state);
  } catch (const Error& error) {
    if (!may_be_deferred(error)) throw;
    // The message already names its node.
    lowering.graph().set_origin(nullptr);
    ir::check(ir::integer(lowering.graph(), DType::Bool, 0), error.what(), error.code());
    lowering.graph().set_origin(site.node().origin);
    arm.fails = true;
  }
  arm.effects = lowering.take_effects(start);
  lowering.undo_writes(start);
  return arm;
}

// Appends the states to the arms' values. A local that one arm creates ends with that arm.
std::vector<State*> add_states(Lowering& lowering, std::span<Arm* const> arms) {
  std::map<int, State*> written;
  for (const Arm* arm : arms) {
    for (const auto& [state, item] : arm->writes) written[state->index] = state;
  }
  std::vector<State*> states;
  for (const auto& [index, state] : written) {
    Items values;
    for (const Arm* arm : arms) {
      const auto found = arm->writes.find(state);
      values.push_back(found == arm->writes.end() ? lowering.read(*state) : found->second);
    }
    const auto is_absent = [](const Item& item) { return item.is(Kind::Absent); };
    if (state->role == State::Role::Local && std::ranges::any_of(values, is_absent)) continue;
    states.push_back(state);
    for (size_t a = 0; a < arms.size(); ++a) arms[a]->values.push_back(values[a]);
  }
  return states;
}

/// Whether the arms give tensors that differ in their extents at most.
bool are_alike(std::span<Arm* const> arms, size_t k) {
  const Item& first = arms[0]->values[k];
  return std::ranges::all_of(arms, [&](const Arm* arm) {
    const Item& item = arm->values[k];
    return item.is(Kind::Tensor) && first.is(Kind::Tensor) &&
           item.value.dtype() == first.value.dtype() && item.value.rank() == first.value.rank();
  });
}

bool unify_result(std::span<Arm* const> arms, size_t k) {
  Item& first = arms[0]->values[k];
  // The first sweep gathers every arm's structure in the first arm, and the second spreads it.
  for (int sweep = 0; sweep < 2; ++sweep) {
    for (Arm* arm : arms.subspan(1)) {
      if (!unify(first, arm->values[k])) return false;
    }
  }
  return std::ranges::all_of(arms,
                             [&](const Arm* arm) { return same_structure(first, arm->values[k]); });
}

/// `first_definition` is that of the first size that an arm may have found.
bool unify_arms(Lowering& lowering, Value selector, std::span<Arm* const> arms,
                int first_definition) {
  for (size_t k = 0; k < arms[0]->values.size(); ++k) {
    int definition = -1;
    for (const Arm* arm : arms) definition = std::max(definition, definition_of(arm->values[k]));
    const bool may_differ = lowering.context().symbols != nullptr && are_alike(arms, k);
    if (definition < (may_differ ? 0 : first_definition) && unify_result(arms, k)) continue;
    if (!may_differ) return false;
    // A selector that is fed takes few values, each of which is better off with exact shapes.
    if (definition < 0) lowering.specialise_on({selector});
  }
  return true;
}

/// The types of a choice's results. An extent that differs between the arms, or that one of them
/// finds, becomes a new symbol. Extents that are equal in every arm share one.
class ResultTypes {
 public:
  ResultTypes(Symbols* symbols, int first_definition)
      : symbols_(symbols), first_definition_(first_definition) {}

  /// `results` has the result of each arm that works.
  const Type& add(const Values& results) {
    Type& type = types_.emplace_back(results[0].type());
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      Extents given;
      for (Value result : results) given.push_back(result.extents()[axis]);
      if (!given.is(Extents(given.size(), given[0])) || given.definition() >= first_definition_)
        type.shape[axis] = symbol_for(given);
    }
    return type;
  }

  int definition() const { return definition_; }
  std::vector<Type> types() const { return definition_ < 0 ? std::vector<Type>() : types_; }

 private:
  Extent symbol_for(const Extents& given) {
    for (const auto& [extents, symbol] : shared_) {
      if (extents.is(given)) return symbol;
    }
    if (definition_ < 0) definition_ = symbols_->new_definition();
    const bool is_filled =
        std::ranges::all_of(given, [](const Extent& extent) { return always_at_most(1, extent); });
    return shared_.emplace_back(given, symbols_->found(definition_, is_filled ? 1 : 0)).second;
  }

  Symbols* symbols_;
  int first_definition_;
  int definition_ = -1;
  std::vector<Type> types_;
  std::vector<std::pair<Extents, Extent>> shared_;
};

/// What an arm that can only fail would give.
Value stand_in(ir::Graph& graph, Type type, int first_definition) {
  for (Extent& extent : type.shape) {
    if (extent.definition() >= first_definition) extent = 1;
  }
  return ir::zeros(graph, type);
}

Values all_leaves(const Arm& arm) {
  Values leaves;
  for (const Item& item : arm.values) append_leaves(item, leaves);
  return leaves;
}

// Gives the leaves of the first working arm, with the choice's results where the arms differ.
Values emit_choice(Lowering& lowering, Value selector, std::span<const Arm> arms, const Arm& first,
                   ir::Id boundary, int first_definition) {
  ir::Graph& scratch = lowering.graph();
  Values merged = all_leaves(first);
  std::vector<Values> leaves;
  std::vector<Region> regions;
  for (const Arm& arm : arms) {
    leaves.push_back(arm.fails ? merged : all_leaves(arm));
    regions.push_back({.effects = arm.effects});
  }
  std::vector<size_t> chosen;
  ResultTypes types(lowering.context().symbols, first_definition);
  for (size_t j = 0; j < merged.size(); ++j) {
    const Value leaf = merged[j];
    const bool is_outside = leaf.node().known || leaf.id() < boundary;
    const auto agrees = [&](const Values& other) { return other[j].is(leaf); };
    if (is_outside && std::ranges::all_of(leaves, agrees)) continue;
    chosen.push_back(j);
    Values results;
    for (const Values& arm : leaves) results.push_back(arm[j]);
    const Type& type = types.add(results);
    for (size_t a = 0; a < arms.size(); ++a) {
      regions[a].results.push_back(arms[a].fails ? stand_in(scratch, type, first_definition)
                                                 : leaves[a][j]);
    }
  }
  Region whole;
  for (const Region& region : regions) {
    whole.results.insert(whole.results.end(), region.results.begin(), region.results.end());
    whole.effects.insert(whole.effects.end(), region.effects.begin(), region.effects.end());
  }
  if (whole.results.empty() && whole.effects.empty()) return merged;
  const Values operands = captures(scratch, whole, boundary, {});
  std::vector<ir::GraphPtr> graphs;
  graphs.reserve(regions.size());
  for (const Region& region : regions) {
    graphs.push_back(extract(scratch, operands, region, &lowering.ranges()));
  }
  const Values results =
      ir::choose(selector, operands, std::move(graphs), types.types(), types.definition());
  for (size_t r = 0; r < chosen.size(); ++r) merged[chosen[r]] = results[r];
  return merged;
}

// No value if the arms give different ranks or structures.
std::optional<Items> lower_choice(Site& site, Value selector) {
  Lowering& lowering = site.lowering();
  const ir::Id boundary = lowering.graph().size();
  const int first_definition = lowering.next_definition();
  std::vector<Arm> arms;
  for (const Block& body : site.node().bodies) arms.push_back(lower_arm(site, body));
  std::vector<Arm*> working;
  for (Arm& arm : arms) {
    if (!arm.fails) working.push_back(&arm);
  }
  if (working.empty()) return std::nullopt;
  const size_t num_results = working[0]->values.size();
  const std::vector<State*> states = add_states(lowering, working);
  if (!unify_arms(lowering, selector, working, first_definition)) return std::nullopt;

  const Values leaves =
      emit_choice(lowering, selector, arms, *working[0], boundary, first_definition);
  Items values = working[0]->values;
  size_t next = 0;
  for (Item& item : values) item = map_leaves(item, [&](Value) { return leaves[next++]; });
  for (size_t s = 0; s < states.size(); ++s) lowering.write(*states[s], values[num_results + s]);
  values.resize(num_results);
  return values;
}

}  // namespace

Items lower_branch(Site& site) {
  Lowering& lowering = site.lowering();
  const std::vector<Block>& bodies = site.node().bodies;
  if (const std::optional<Values> results = site.replay(Question::Dynamic)) {
    Items outputs;
    size_t next = 0;
    for (Slot slot : bodies[0].results) {
      outputs.push_back(slot == kNoSlot ? Item() : Item::of(results->at(next++)));
    }
    return outputs;
  }
  const Value selector = selector_of(site);
  const Lowering::Mark start = lowering.mark();
  const int first_definition = lowering.next_definition();
  try {
    if (const std::optional<int64_t> index = known_integer(selector)) {
      const bool in_range = *index >= 0 && *index < std::ssize(bodies);
      return run_arm(site, in_range ? bodies[*index] : bodies.back());
    }
    if (std::optional<Items> outputs = lower_choice(site, selector)) return *std::move(outputs);
    lowering.specialise_on({selector});
  } catch (const Blocked&) {
    if (lowering.is_nested()) throw;
  } catch (const Undecidable& question) {
    // A size from before the branch is known in the next stage.
    if (lowering.is_nested() || question.definition < first_definition) throw;
  }
  lowering.undo(start);

  Request request{.kind = Request::Kind::Branch};
  Values inputs;
  for (const Block& body : bodies) {
    inputs = {selector};
    request.blocks.push_back(
        start_of_nested(body, lowering.graph(), operands_of(site), {}, inputs));
  }
  site.await(std::move(request), std::move(inputs));
}

}  // namespace headrace::lower
