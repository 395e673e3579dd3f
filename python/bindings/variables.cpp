#include "variables.h"

#include <algorithm>
#include <utility>

#include "tensorflow.h"

namespace headrace::python {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::timed_mutex>;

/// Below this size, copying a variable is cheaper than the ops that avoid the copy.
constexpr size_t kLargeBytes = size_t{256} << 10U;
/// A call that has had its variables for this long stops making TensorFlow's ops wait for them.
constexpr std::chrono::seconds kLongestWait{1};

/// Held while variables move between TensorFlow and the engine, and while a visit has any locked.
std::timed_mutex gate;
// The GIL guards these three.
int visits = 0;
int waiting_forks = 0;
/// Grows in the child of each fork.
int generation = 0;
thread_local Visit* current_visit = nullptr;
thread_local Visit* innermost_visit = nullptr;

/// Ctrl-C ends the wait.
Lock wait_for(std::timed_mutex& mutex) {
  Lock lock(mutex, std::try_to_lock);
  while (!lock.owns_lock()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    without_gil([&] { return lock.try_lock_for(std::chrono::milliseconds(100)); });
  }
  return lock;
}

/// For a call that is under way, whose writes must not be dropped.
Lock insist_on(std::timed_mutex& mutex) {
  Lock lock(mutex, std::try_to_lock);
  if (!lock.owns_lock()) without_gil([&] { lock.lock(); });
  return lock;
}

bool is_large(const Tensor& value) { return value.defined() && value.bytes() >= kLargeBytes; }

void agree(Mirror& mirror, const Tensor& value) {
  // A Variable waits for the calls that use it, and those may be waiting for the GIL.
  const auto assign = [&] { mirror.variable.assign(value); };
  visits == 1 ? assign() : without_gil(assign);
  mirror.agreed = value;
  mirror.agreed_version = mirror.variable.version();
}

/// After a sparse access TensorFlow copies a variable at every read, until it is told not to.
nb::object read_without_copy(nb::handle handle, int datatype) {
  const nb::list inputs = list_of({handle});
  execute(nb::str("DisableCopyOnRead"), inputs, nb::none(), 0);
  const nb::object values =
      execute(nb::str("ReadVariableOp"), inputs, nb::make_tuple("dtype", datatype), 1);
  return values[0];
}

/// Whether a variable is seen to hold the agreed buffer still. That takes a tenth of the time of
/// reading it with an op, which counts for a model with hundreds of variables.
bool is_seen_unchanged(const VariableUse& use, nb::handle handle) {
  const Mirror& mirror = *use.mirror;
  if (!mirror.agreed.defined() || !is_plain(mirror.agreed.dtype()) ||
      datatype_of(mirror.agreed.dtype()) != use.datatype ||
      mirror.variable.version() != mirror.agreed_version) {
    return false;
  }
  const std::optional<RawVariable> raw = RawVariable::of(handle);
  if (!raw) return false;
  const std::unique_lock lock(*raw, std::try_to_lock);
  return lock.owns_lock() && !raw->assumes_unshared() && same_buffer(raw->read(), mirror.agreed);
}

nb::object attributes_to_read(const nb::list& datatypes) {
  return nb::make_tuple("N", datatypes.size(), "dtypes", datatypes);
}

}  // namespace

VariableSet::VariableSet(std::vector<VariableUse> uses, nb::object assign_all, bool exclusive)
    : uses_(std::move(uses)) {
  nb::list read_types;
  nb::list written_types;
  for (size_t i = 0; i < uses_.size(); ++i) {
    const VariableUse& use = uses_[i];
    (use.update ? written_types : read_types).append(use.datatype);
    if (use.update) {
      written_.items.push_back({use.mirror->variable, *use.update, i});
    } else {
      read_.push_back(i);
    }
  }
  read_attributes_ = attributes_to_read(read_types);
  written_.read_attributes = attributes_to_read(written_types);
  written_.assign_all = std::move(assign_all);
  takes_turns_ = exclusive || !written_.items.empty();
}

std::timed_mutex& VariableSet::turn() const {
  if (std::exchange(turn_generation_, generation) != generation) {
    // The old one may be locked, and so must not be destroyed.
    [[maybe_unused]] const std::timed_mutex* abandoned = turn_.release();
    turn_ = std::make_unique<std::timed_mutex>();
  }
  return *turn_;
}

Visit::Presence::Presence(Visit* visit) {
  current_visit = visit;
  ++visits;
}

Visit::Presence::~Presence() {
  current_visit = nullptr;
  --visits;
}

Visit* Visit::current() { return current_visit; }

Visit* Visit::innermost() { return innermost_visit; }

void Visit::before_fork() {
  if (current_visit != nullptr) current_visit->detach();
  ++waiting_forks;
  insist_on(gate).release();
  --waiting_forks;
}

void Visit::after_fork(bool in_child) {
  if (in_child) {
    ++generation;
    visits = current_visit == nullptr ? 0 : 1;
    waiting_forks = 0;
  }
  gate.unlock();
}

Visit::Visit(const VariableSet& set, const nb::list& handles)
    : set_(set), handles_(handles), outer_(innermost_visit) {
  enter();
  innermost_visit = this;
}

Visit::~Visit() { innermost_visit = outer_; }

void Visit::leave() {
  finish();
  loans_.reset();
  turn_ = {};
  presence_.reset();
}

void Visit::enter() {
  if (set_.uses_.empty()) return;
  presence_.emplace(this);
  if (set_.takes_turns_) turn_ = wait_for(set_.turn());
  if (!set_.written_.items.empty()) {
    wait_for_pending_ops();
    loans_.emplace(set_.written_, handles_);
  }
  gate_ = wait_for(gate);
  refresh(handles_);
  if (loans_) {
    lend();
  } else {
    gate_ = {};
  }
}

void Visit::refresh(const nb::list& handles) const {
  if (set_.read_.empty()) return;
  wait_for_pending_ops();
  const auto is_unchanged = [&](size_t position) {
    return is_seen_unchanged(set_.uses_[position], nb::object(handles[position]));
  };
  if (std::ranges::all_of(set_.read_, is_unchanged)) return;
  nb::list inputs = handles;
  if (set_.read_.size() < handles.size()) {
    inputs = nb::list();
    for (const size_t position : set_.read_) inputs.append(handles[position]);
  }
  const nb::object values = read_variables(inputs, set_.read_attributes_);
  for (size_t i = 0; i < set_.read_.size(); ++i) {
    const VariableUse& use = set_.uses_[set_.read_[i]];
    Mirror& mirror = *use.mirror;
    const Tensor value = from_tensorflow(values[i]);
    if (same_buffer(value, mirror.agreed) && mirror.variable.version() == mirror.agreed_version) {
      continue;
    }
    agree(mirror,
          is_large(value) ? from_tensorflow(read_without_copy(inputs[i], use.datatype)) : value);
  }
}

void Visit::lend() {
  // An idle mirror that held on to a buffer would cost the variable a copy.
  for (const Written::Item& item : set_.written_.items) {
    Mirror* readers = set_.uses_[item.position].readers.get();
    if (visits == 1 && readers != nullptr && readers->agreed.defined()) agree(*readers, {});
  }
  loans_->lend();
  lent_at_ = Clock::now();
}

void Visit::finish() {
  if (!loans_) return;
  const Lock held = gate_ ? std::move(gate_) : insist_on(gate);
  loans_->give_back();
}

void Visit::restart() {
  if (!loans_) return;
  wait_for_pending_ops();
  gate_ = wait_for(gate);
  lend();
}

bool Visit::pause() {
  if (!gate_) return false;
  loans_->pause();
  gate_ = {};
  return true;
}

void Visit::resume() {
  gate_ = insist_on(gate);
  loans_->resume();
}

void Visit::detach() {
  if (!gate_) return;
  loans_->detach();
  gate_ = {};
}

int Visit::check_signals() {
  if (gate_ && Clock::now() - lent_at_ > kLongestWait) {
    if (loans_->has_waiters()) loans_->detach();
    if (waiting_forks > 0) detach();
  }
  // Python cannot be asked whether a handler is due, but it tells a profiler before it runs one.
  if (gate_ && PyThreadState_Get()->c_profilefunc != nullptr) detach();
  if (!gate_) return PyErr_CheckSignals();
  const auto before_python_runs = [](PyObject*, PyFrameObject*, int, PyObject*) {
    try {
      current_visit->detach();
      return 0;
    } catch (const std::exception&) {
      PyErr_NoMemory();
      return -1;
    }
  };
  PyEval_SetProfile(before_python_runs, nullptr);
  const int status = PyErr_CheckSignals();
  const nb::error_scope keeps_exception;
  if (PyThreadState_Get()->c_profilefunc == +before_python_runs)
    PyEval_SetProfile(nullptr, nullptr);
  return status;
}

}  // namespace headrace::python
