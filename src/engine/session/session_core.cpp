#include "engine/session/session_core.h"

#include <algorithm>

#include "base/text.h"
#include "observe/events.h"
#include "runtime/pool.h"

namespace headrace::engine {
namespace {

constexpr size_t kMostRecentPrograms = 256;

}  // namespace

SessionCore::SessionCore(GrowingGraph graph, const Blueprint& blueprint, ModelSetup setup,
                         bool freezes_variables)
    : state_(blueprint, setup), freezes_variables_(freezes_variables), graph_(std::move(graph)) {
  state_.trust();
  state_.restore(std::move(setup));
}

void SessionCore::extend(formats::GraphDef more) {
  const std::lock_guard lock(mutex_);
  graph_.add(std::move(more));
}

std::shared_ptr<const formats::GraphDef> SessionCore::part_for(const RunSpec& spec) {
  std::vector<std::string> names;
  const std::lock_guard lock(mutex_);
  for (const auto* group : {&spec.feeds, &spec.fetches, &spec.targets}) {
    for (const std::string& name : *group) {
      if (graph_.find(name) == nullptr)
        fail(ErrorCode::NotFound, "the graph has no node or tensor named {}", in_quotes(name));
      names.push_back(name);
    }
  }
  for (const auto& [name, value] : state_.fixed_feeds()) names.push_back(name);
  return std::make_shared<const formats::GraphDef>(graph_.part_for(names));
}

SessionCore::ProgramPtr SessionCore::prepare(const RunSpec& spec) {
  Key key = {spec.feeds, spec.fetches, spec.targets};
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = recent_.find(key); found != recent_.end()) {
      found->second.last_use = ++clock_;
      return found->second.program;
    }
  }
  // No lock is held meanwhile, since the fallback is the caller's code.
  const observe::PhaseScope loading(observe::Phase::Load);
  return remember(std::move(key),
                  std::make_shared<SessionProgram>(part_for(spec), spec, state_, numbers_));
}

// Of several threads that prepare one spec at once, all take the program of the first to finish.
SessionCore::ProgramPtr SessionCore::remember(Key key, const ProgramPtr& program) {
  ProgramPtr evicted;  // It is destroyed after the lock is released.
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = recent_.try_emplace(std::move(key), Recent{program, ++clock_});
  if (!is_new) return entry->second.program;
  std::erase_if(programs_, [](const auto& known) { return known.expired(); });
  programs_.push_back(program);
  if (recent_.size() > kMostRecentPrograms) {
    const auto oldest = std::ranges::min_element(
        recent_, {}, [](const auto& recent) { return recent.second.last_use; });
    evicted = std::move(oldest->second.program);
    recent_.erase(oldest);
  }
  return program;
}

bool SessionCore::needs_settling(const SessionProgram& program) const {
  return freezes_variables_ && !program.is_settled && (has_frozen_ || !program.is_housekeeping());
}

void SessionCore::run(SessionProgram& program, std::span<const Tensor> feeds,
                      std::span<Tensor> fetches, const RunOptions& options) {
  program.check(feeds, fetches);
  const observe::PhaseScope call(observe::Phase::Call);
  while (true) {
    {
      runtime::Team team(state_.threads(), &options.interrupted);
      const CallGate::Pass pass(state_.gate(), team);
      if (!needs_settling(program)) {
        program.run(feeds, fetches, team);
        return;
      }
    }
    settle(program);
  }
}

// Any plan may hold a frozen variable's value, or expect a variable to have none. So when variables
// freeze or thaw, all the plans go, at a moment when no run is using them.
void SessionCore::settle(SessionProgram& program) {
  const bool writes_any = program.writes_fed_variables();
  if (has_frozen_ && !writes_any && !state_.has_frozen(program.written_variables())) {
    program.is_settled = true;
    return;
  }
  if (state_.gate().has_this_thread()) {
    fail(ErrorCode::FailedPrecondition,
         "a run that freezes or thaws variables cannot start inside another run of its session");
  }
  // These end up with the old values and plans, and free them once the gate is open again.
  std::vector<ModelState::Thaw> thaws;
  std::vector<std::pair<ProgramPtr, SessionProgram::Runners>> replacements;

  const CallGate::Closure no_runs(state_.gate());
  const std::set<std::string> written =
      writes_any ? state_.variable_names() : program.written_variables();
  thaws = state_.prepare_thaw(written);
  if (!has_frozen_ || !thaws.empty()) {
    const std::lock_guard lock(mutex_);
    for (const std::weak_ptr<SessionProgram>& known : programs_) {
      if (ProgramPtr other = known.lock())
        replacements.emplace_back(std::move(other), SessionProgram::Runners());
    }
  }
  for (auto& [other, runners] : replacements) runners = other->new_runners();

  const ForkDelay all_or_none;
  for (auto& [other, runners] : replacements) other->swap_runners(runners);
  if (!has_frozen_.exchange(true)) state_.freeze_all_but(written);
  for (ModelState::Thaw& thaw : thaws) thaw.apply();
  program.is_settled = true;
}

}  // namespace headrace::engine
