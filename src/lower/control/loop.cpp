// A loop's body is lowered again and again, each time on weaker assumptions about its state, until
// what it gives agrees with what it took. What no iteration changes stays outside the state, and
// stays known if it was. A tensor whose shape changes gets symbols that the loop carries.

#include <algorithm>
#include <utility>

#include "lower/control/control.h"
#include "lower/control/loop_sizes.h"
#include "lower/control/trips.h"
#include "lower/stages/progress.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

using Kind = Item::Kind;

constexpr int kMaxPasses = 16;
// After this many passes nothing is taken to be constant unless the graph shows it.
constexpr int kHopefulPasses = 5;
// The most room to set aside for a list that may never fill it.
constexpr double kMaxSpareBytes = 64e6;

/// A loop variable, or a state that the body writes.
struct Carried {
  State* state = nullptr;
  int position = -1;
  Item initial;
  /// For each leaf: whether an iteration may change it.
  std::vector<bool> varies;
  /// What the last pass took and gave.
  Item current;
  Item next;
  /// For a list: how much longer an iteration makes it, and how much of that `initial` allows for.
  int64_t growth = 0;
  int64_t allowance = 0;
  /// For an integer scalar: what an iteration is taken to add to it, so that it can serve as a
  /// size.
  std::optional<int64_t> step = 1;
};

class StaticLoop {
 public:
  explicit StaticLoop(Site& site)
      : lowering_(&site.lowering()),
        condition_(&site.node().bodies[0]),
        body_(&site.node().bodies[1]) {
    for (int i = 0; i < body_->num_params; ++i) inputs_.push_back(site.raw_input(i));
  }

  /// No value if the state's ranks or structure change.
  std::optional<Items> lower() {
    first_ = evaluate_condition(inputs_);
    if (known_integer(first_) == 0) return inputs_;
    boundary_ = lowering_->graph().size();
    if (Symbols* symbols = lowering_->context().symbols) sizes_.emplace(*symbols);
    for (int i = 0; i < body_->num_params; ++i) {
      if (body_->changes[i] == Change::None) continue;
      Carried& variable = add({.position = i, .initial = lowering_->dereferenced(inputs_[i])});
      variable.varies[0] = body_->changes[i] == Change::Adds && !variable.initial.contents;
    }
    start_from_last_time();
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      const std::optional<bool> is_stable = run_pass(pass >= kHopefulPasses);
      if (!is_stable) return std::nullopt;
      if (!*is_stable) {
        forget_count();
      } else if (count_is_confirmed()) {
        remember();
        // A loop without end must run where it can be interrupted.
        return known_integer(again_) == 1 ? std::nullopt : std::optional(emit());
      }
    }
    return std::nullopt;
  }

 private:
  Carried& add(Carried variable) {
    variable.varies.resize(leaves_of(variable.initial).size());
    return carried_.emplace_back(std::move(variable));
  }

  bool carries_only_tensors() const {
    return std::ranges::all_of(
        carried_, [](const Carried& variable) { return variable.initial.is(Kind::Tensor); });
  }

  // An inner loop is lowered once for each pass over the loop around it. If it began afresh every
  // time, the passes would multiply with each level. What it remembers is only a first guess, which
  // the next pass checks like any other.
  void remember() {
    if (!carries_only_tensors() || !count_) return;
    Lowering::LoopGuess& guess = lowering_->loop_guesses[body_];
    guess = {.bound = count_->bound, .is_exact = count_->is_exact, .ranges = count_->ranges};
    for (const Carried& variable : carried_)
      guess.varies.emplace_back(variable.state, variable.varies[0]);
  }

  void start_from_last_time() {
    const auto found = lowering_->loop_guesses.find(body_);
    if (found == lowering_->loop_guesses.end() || !carries_only_tensors()) return;
    const Lowering::LoopGuess& guess = found->second;
    const auto has_tensor = [&](const std::pair<State*, bool>& entry) {
      return entry.first == nullptr || lowering_->read(*entry.first).is(Kind::Tensor);
    };
    if (!std::ranges::all_of(guess.varies, has_tensor)) return;
    for (size_t i = 0; i < guess.varies.size(); ++i) {
      const auto [state, varies] = guess.varies[i];
      if (state != nullptr) add({.state = state, .initial = lowering_->read(*state)});
      carried_[i].varies[0] = varies;
    }
    count_ = {guess.bound, guess.is_exact, guess.ranges};
  }

  Value evaluate_condition(const Items& arguments) {
    const Item result = lowering_->run_block(*condition_, arguments)[0];
    return truth_of(packed(lowering_->dereferenced(result)));
  }

  size_t number_of(const Carried& variable) const { return &variable - carried_.data(); }

  Value new_param(const Carried& variable, Value initial) {
    ir::Graph& graph = lowering_->graph();
    if (!sizes_ || !variable.initial.is(Kind::Tensor)) return graph.add_param(initial.type());
    const Value param =
        graph.add_param({initial.dtype(), sizes_->assumed(number_of(variable), initial.extents())});
    if (!variable.step || param.rank() > 0 || param.dtype() == DType::Bool) return param;
    if (const std::optional<Extents> first = read_as_sizes(initial, lowering_->counters);
        first && std::abs(first->front().constant_term()) <= INT32_MAX)
      lowering_->counters[param.id()] = first->front() + *variable.step * sizes_->trips();
    return param;
  }

  /// Whether each counter has advanced as it was taken to. If not, the next pass knows better.
  bool confirm_steps() {
    bool all = true;
    for (Carried& variable : carried_) {
      if (!variable.current.is(Kind::Tensor) ||
          lowering_->counters.erase(variable.current.value.id()) == 0)
        continue;
      const std::optional<int64_t> step =
          variable.next.is(Kind::Tensor)
              ? step_of({variable.initial.value, variable.current.value, variable.next.value})
              : std::nullopt;
      all = std::exchange(variable.step, step) == step && all;
    }
    return all;
  }

  // Gives each leaf that varies a new parameter.
  Items assume_state() {
    Items arguments = inputs_;
    size_t recurrence = 0;
    if (sizes_) sizes_->start_pass();
    for (Carried& variable : carried_) {
      size_t leaf = 0;
      variable.current = map_leaves(variable.initial, [&](Value initial) {
        if (!variable.varies[leaf++]) return initial;
        const Value param = new_param(variable, initial);
        if (count_) lowering_->ranges().assume(param, count_->ranges[recurrence++]);
        return param;
      });
      if (variable.state != nullptr) {
        lowering_->write(*variable.state, variable.current);
      } else {
        arguments[variable.position] = variable.current;
      }
    }
    return arguments;
  }

  // Whether the pass's assumptions held, or no value if none can.
  std::optional<bool> run_pass(bool is_hopeless) {
    const Lowering::Mark start = lowering_->mark();
    const int counter_reads = lowering_->counter_reads;
    const Items arguments = assume_state();
    Items results = lowering_->run_block(*body_, arguments);
    for (int i = 0; i < body_->num_params; ++i) {
      const bool stays = body_->changes[i] == Change::None;
      results[i] = stays ? inputs_[i] : lowering_->dereferenced(results[i]);
    }
    again_ = evaluate_condition(results);
    for (Carried& variable : carried_) {
      variable.next =
          variable.state != nullptr ? lowering_->read(*variable.state) : results[variable.position];
    }
    const std::vector<State*> written = lowering_->written_since(start);
    effects_ = lowering_->take_effects(start);
    lowering_->undo_writes(start);

    bool is_stable = confirm_steps() || lowering_->counter_reads == counter_reads;
    for (Carried& variable : carried_) {
      const std::optional<bool> held = weaken(variable, is_hopeless);
      if (!held) return std::nullopt;
      is_stable = is_stable && *held;
    }
    for (State* state : written) {
      if (std::ranges::count(carried_, state, &Carried::state) > 0) continue;
      const Item initial = lowering_->read(*state);
      if (initial.is(Kind::Absent) && state->role == State::Role::Local) continue;
      if (initial.is(Kind::Absent)) return std::nullopt;
      add({.state = state, .initial = initial}).varies[0] = !initial.contents;
      is_stable = false;
    }
    return is_stable;
  }

  std::optional<bool> weaken_tensor(Carried& variable, bool is_hopeless) {
    const Value initial = variable.initial.value;
    const Value current = variable.current.value;
    const Value next = variable.next.value;
    if (next.dtype() != current.dtype() || next.rank() != current.rank()) return std::nullopt;
    const bool varies = !current.is(initial) || !next.is(current);
    const bool held = sizes_->confirm(number_of(variable), initial.extents(), current.extents(),
                                      next.extents()) &&
                      varies == variable.varies[0];
    variable.varies = {varies || (!held && is_hopeless)};
    return held;
  }

  std::optional<bool> weaken(Carried& variable, bool is_hopeless) {
    Item current = variable.current;
    Item& next = variable.next;
    variable.growth = 0;
    if (sizes_ && current.is(Kind::Tensor) && next.is(Kind::Tensor))
      return weaken_tensor(variable, is_hopeless);
    if (sizes_ && current.contents && definition_of(next) >= sizes_->definition()) {
      // Its elements differ in shape from trip to trip, so they cannot be the rows of one tensor.
      forget_count();
      variable.initial = Item::of(packed(variable.initial));
      variable.varies = {true};
      return false;
    }
    if (current.is(Kind::List) && next.is(Kind::List)) {
      variable.growth = std::max<Extent>(next.contents->bound - current.contents->bound, 0).fixed();
      if (variable.growth > 0) next = with_bound(next, current.contents->bound);
    }
    if (!unify(current, next)) return std::nullopt;
    bool held = same_structure(current, variable.current);
    if (!held) {
      // `next` goes first, so that a missing part is filled in as it was for `current`.
      Item model = next;
      if (!unify(variable.initial, model) || !same_structure(variable.initial, current)) return {};
    }
    const Values initial = leaves_of(variable.initial);
    const Values before = leaves_of(current);
    const Values after = leaves_of(next);
    std::vector<bool> varies(initial.size());
    for (size_t j = 0; j < varies.size(); ++j) {
      varies[j] = !before[j].is(initial[j]) || !after[j].is(before[j]);
    }
    held = held && varies == variable.varies;
    if (!held && is_hopeless) varies.assign(varies.size(), true);
    variable.varies = std::move(varies);
    return held;
  }

  std::vector<Recurrence> recurrences() const {
    std::vector<Recurrence> state;
    for (const Carried& variable : carried_) {
      const Values initial = leaves_of(variable.initial);
      const Values current = leaves_of(variable.current);
      const Values next = leaves_of(variable.next);
      for (size_t j = 0; j < initial.size(); ++j) {
        if (variable.varies[j]) state.push_back({initial[j], current[j], next[j]});
      }
    }
    return state;
  }

  void forget_count() {
    count_.reset();
    for (Carried& variable : carried_) allow(variable, 0);
  }

  // Makes room in a list for what the iterations before the last add to it.
  static void allow(Carried& variable, int64_t allowance) {
    const int64_t added = allowance - std::exchange(variable.allowance, allowance);
    if (added == 0 || !variable.initial.is(Kind::List)) return;
    const Extent bound = variable.initial.contents->bound + added;
    variable.initial = with_bound(with_capacity(variable.initial, bound + variable.growth), bound);
  }

  static bool has_room(const Carried& variable, const TripCount& count) {
    if (count.bound < 0) return false;
    const double rows = static_cast<double>(variable.growth) * static_cast<double>(count.bound);
    double bytes = 0;
    for (Value leaf : leaves_of(variable.initial)) {
      bytes +=
          static_cast<double>(leaf.count().typical()) * static_cast<double>(size_of(leaf.dtype()));
    }
    bytes /= static_cast<double>(variable.initial.contents->capacity.typical());
    return rows < INT32_MAX && (count.is_exact || rows * bytes <= kMaxSpareBytes);
  }

  // Counts the trips. If that tells anything new, the next pass builds on it.
  bool count_is_confirmed() {
    const std::vector<Recurrence> state = recurrences();
    const TripCount count = count_trips(*lowering_, state, first_, again_);
    bool is_confirmed = count_ ? count == *count_ : count.bound < 0;
    count_ = count;
    for (Carried& variable : carried_) {
      if (variable.growth == 0) continue;
      if (!count.is_exact) lowering_->specialise_on(limits_in(state, again_));
      if (!has_room(variable, count)) {
        pack_growing_lists();
        return false;
      }
      const int64_t allowance = variable.growth * (count.bound - 1);
      is_confirmed = is_confirmed && allowance == variable.allowance;
      allow(variable, allowance);
    }
    return is_confirmed;
  }

  void pack_growing_lists() {
    forget_count();
    for (Carried& variable : carried_) {
      if (variable.growth == 0) continue;
      variable.initial = Item::of(packed(variable.initial));
      variable.varies = {true};
    }
  }

  std::vector<ir::CarriedSize> carried_sizes(const ir::Graph& body) const {
    if (sizes_ && may_fill_a_cache(body)) return sizes_->carried();
    for (ir::Id id = 0; sizes_ && id < body.size(); ++id) {
      if (body.first_definition() || body[id].definition >= sizes_->definition())
        return sizes_->carried();
    }
    return {};
  }

  Items emit() {
    ir::Graph& scratch = lowering_->graph();
    const std::vector<Recurrence> state = recurrences();
    Values initial;
    Values params;
    Region region{{again_}, effects_};
    for (const Recurrence& recurrence : state) {
      initial.push_back(recurrence.initial);
      params.push_back(recurrence.current);
      region.results.push_back(recurrence.next);
    }
    const Values invariants = captures(scratch, region, boundary_, params);
    params.insert(params.end(), invariants.begin(), invariants.end());
    const int64_t trips = count_ && count_->is_exact ? count_->bound : -1;
    const ir::GraphPtr body = extract(scratch, params, region, &lowering_->ranges());
    if (sizes_) scratch.seal(boundary_, sizes_->definition());
    Values last = ir::while_loop(first_, initial, invariants, body, trips, carried_sizes(*body));
    for (size_t i = 0; trips >= 0 && i < state.size(); ++i) {
      last[i] = last_value(state, state[i], trips).value_or(last[i]);
    }

    Items outputs = inputs_;
    size_t recurrence = 0;
    for (const Carried& variable : carried_) {
      size_t leaf = 0;
      Item item = map_leaves(variable.initial, [&](Value value) {
        return variable.varies[leaf++] ? last[recurrence++] : value;
      });
      if (variable.growth > 0) item = with_bound(item, item.contents->bound + variable.growth);
      if (variable.state != nullptr) {
        lowering_->write(*variable.state, item);
      } else {
        outputs[variable.position] = item;
      }
    }
    return outputs;
  }

  Lowering* lowering_;
  const Block* condition_;
  const Block* body_;
  Items inputs_;
  Value first_;
  ir::Id boundary_ = 0;
  std::vector<Carried> carried_;
  /// No value if shapes may not change within a stage.
  std::optional<LoopSizes> sizes_;
  /// What the current pass assumes.
  std::optional<TripCount> count_;
  Value again_;
  std::vector<ir::Id> effects_;
};

[[noreturn]] void request_loop(Site& site) {
  const std::vector<Block>& bodies = site.node().bodies;
  Items fixed(bodies[1].num_params);
  std::vector<Slot> changing;
  Values initial;
  for (int i = 0; i < bodies[1].num_params; ++i) {
    if (bodies[1].changes[i] == Change::None) {
      fixed[i] = site.raw_input(i);
    } else {
      changing.push_back(i);
      initial.push_back(packed(site.input(i)));
    }
  }
  Request request{.kind = Request::Kind::Loop, .num_changing = static_cast<int>(changing.size())};
  Values inputs;
  for (const Block& body : bodies) {
    inputs.clear();
    request.blocks.push_back(
        start_of_nested(body, site.lowering().graph(), fixed, changing, inputs));
  }
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  site.await(std::move(request), std::move(inputs));
}

}  // namespace

Items lower_loop(Site& site) {
  if (const std::optional<Values> last = site.replay(Question::Dynamic)) {
    Items outputs;
    size_t next = 0;
    for (Change change : site.node().bodies[1].changes) {
      outputs.push_back(change == Change::None ? site.raw_input(static_cast<int>(outputs.size()))
                                               : Item::of(last->at(next++)));
    }
    return outputs;
  }
  const Lowering::Mark start = site.lowering().mark();
  const int first_definition = site.lowering().next_definition();
  try {
    if (std::optional<Items> outputs = StaticLoop(site).lower()) return *std::move(outputs);
  } catch (const Blocked&) {
    if (site.lowering().is_nested()) throw;
  } catch (const Undecidable& question) {
    // A size from before the loop is known in the next stage, where the loop may well be one step.
    if (site.lowering().is_nested() || question.definition < first_definition) throw;
  } catch (const Error& error) {
    if (!may_be_deferred(error)) throw;
  }
  site.lowering().undo(start);
  request_loop(site);
}

}  // namespace headrace::lower
