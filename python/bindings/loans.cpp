#include "loans.h"

#include <algorithm>
#include <cstring>

#include "tensorflow.h"

namespace headrace::python {
namespace {

bool same_value(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         (a.raw() == b.raw() || a.size() == 0 || std::memcmp(a.raw(), b.raw(), a.bytes()) == 0);
}

/// Both sides' changes to `start`, or no value if they changed the same element.
std::optional<Tensor> merged(const Tensor& start, const Tensor& ours, const Tensor& theirs) {
  Tensor result = ours.clone();
  const size_t width = size_of(start.dtype());
  for (size_t offset = 0; offset < start.bytes(); offset += width) {
    const auto at = [offset](const Tensor& x) { return static_cast<char*>(x.raw()) + offset; };
    if (std::memcmp(at(theirs), at(start), width) == 0) continue;
    if (std::memcmp(at(ours), at(start), width) != 0) return std::nullopt;
    std::memcpy(at(result), at(theirs), width);
  }
  return result;
}

}  // namespace

Loans::Loans(const Written& written, const nb::list& handles) : written_(written) {
  for (const Written::Item& item : written_.items) {
    const nb::object handle = handles[item.position];
    handles_.append(handle);
    if (const auto raw = RawVariable::of(handle)) raw_.push_back(*raw);
  }
  if (raw_.size() < written_.items.size()) raw_.clear();
  lock_order_ = raw_;
  std::ranges::sort(lock_order_);
  if (std::ranges::adjacent_find(lock_order_) != lock_order_.end()) {
    throw Error(ErrorCode::Unimplemented, "it writes one variable through two handles");
  }
}

Loans::~Loans() { end(); }

void Loans::lock() {
  if (is_locked_) return;
  // Whoever holds one of the locks may need the GIL before it lets go.
  auto next = lock_order_.begin();
  while (next != lock_order_.end() && next->try_lock()) ++next;
  if (next != lock_order_.end()) {
    const WithoutGil released;
    for (; next != lock_order_.end(); ++next) next->lock();
  }
  is_locked_ = true;
}

void Loans::unlock() {
  if (!std::exchange(is_locked_, false)) return;
  for (const RawVariable& variable : lock_order_) variable.unlock();
}

bool Loans::has_waiters() const {
  return is_locked_ && std::ranges::any_of(raw_, &RawVariable::has_waiters);
}

std::vector<Tensor> Loans::read_all() const {
  const size_t count = written_.items.size();
  std::vector<Tensor> values;
  values.reserve(count);
  for (const RawVariable& variable : raw_) values.push_back(variable.read());
  if (values.size() == count) return values;
  for (const nb::handle value : read_variables(handles_, written_.read_attributes)) {
    values.push_back(from_tensorflow(value));
  }
  return values;
}

void Loans::lend() {
  lock();
  is_detached_ = false;
  for (const RawVariable& variable : raw_) variable.unshare();
  std::vector<Tensor> values = read_all();
  loans_.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Variable& variable = written_.items[i].variable;
    if (raw_.empty()) {
      loans_[i].start = values[i];
      variable.assign(std::move(values[i]));
    } else {
      loans_[i].lent = values[i].owner();
      variable.donate(std::move(values[i]));
    }
    loans_[i].version = variable.version();
  }
}

// While `start` holds a buffer, TensorFlow moves the variable to another one to write it.
void Loans::pause() {
  if (!is_locked_) return;
  for (size_t i = 0; i < raw_.size(); ++i) {
    raw_[i].allow_sharing();
    if (!loans_[i].start.defined()) loans_[i].start = raw_[i].read();
  }
  unlock();
}

void Loans::resume() {
  if (is_detached_ || loans_.empty()) return;
  lock();
  for (size_t i = 0; i < raw_.size(); ++i) {
    Loan& loan = loans_[i];
    if (loan.pin) continue;
    // The variable and `start` hold the buffer, and so does the engine unless it has moved on.
    const int64_t expected_holders = loan.lent.expired() ? 2 : 3;
    if (raw_[i].holders() == expected_holders && same_buffer(raw_[i].read(), loan.start)) {
      loan.start = {};
    } else {
      loan.pin = loan.lent.lock();
    }
  }
}

void Loans::detach() {
  if (!is_locked_) return;
  for (size_t i = 0; i < raw_.size(); ++i) {
    if (!loans_[i].start.defined()) raw_[i].unshare();
  }
  is_detached_ = true;
  pause();
}

void Loans::give_back() {
  if (loans_.empty()) return;
  lock();
  const bool was_unlocked =
      std::ranges::any_of(loans_, [](const Loan& loan) { return loan.start.defined(); });
  std::vector<Tensor> current = was_unlocked ? read_all() : std::vector<Tensor>();
  std::vector<Write> writes;
  std::vector<Write> sums;
  bool clashes = false;
  for (size_t i = 0; i < loans_.size(); ++i) {
    const Written::Item& item = written_.items[i];
    if (item.variable.version() == loans_[i].version) continue;
    Tensor ours = item.variable.read();
    const Tensor& start = loans_[i].start;
    if (!start.defined()) {
      if (!same_buffer(ours, raw_[i].read())) writes.push_back({i, std::move(ours), {}});
    } else if (item.update == Update::Assigns || same_value(current[i], start)) {
      writes.push_back({i, std::move(ours), {}});
    } else if (same_value(ours, start)) {
      continue;
    } else if (item.update == Update::MayAssign || ours.shape() != start.shape()) {
      writes.push_back({i, std::move(ours), {}});
    } else if (current[i].shape() != start.shape()) {
      continue;  // Their assignment counts as the later write.
    } else if (item.update == Update::Adds) {
      sums.push_back({i, std::move(ours), start});
    } else if (std::optional<Tensor> both = merged(start, ours, current[i])) {
      writes.push_back({i, std::move(*both), {}});
    } else {
      clashes = true;
    }
  }
  current.clear();
  assign(writes);
  writes.clear();
  end();
  for (const Write& sum : sums) add(sum);
  if (clashes) {
    throw Error(ErrorCode::FailedPrecondition,
                "other code wrote a variable while a call that also writes it had to leave it "
                "unlocked, and the two updates cannot be merged; the variable has the other "
                "code's value. Let the two take turns, or run this function with tf.function");
  }
}

void Loans::end() {
  if (!loans_.empty()) {
    for (const Written::Item& item : written_.items) item.variable.assign({});
    loans_.clear();
  }
  if (!is_locked_) return;
  // A result of the call may share a variable's buffer.
  for (const RawVariable& variable : raw_) {
    try {
      if (variable.assumes_unshared()) variable.unshare();
    } catch (const Error&) {
      variable.allow_sharing();
    }
  }
  unlock();
}

void Loans::assign(const std::vector<Write>& writes) const {
  if (!raw_.empty()) {
    for (const Write& write : writes) raw_[write.index].write(write.value);
  } else if (writes.size() == written_.items.size() && !written_.assign_all.is_none()) {
    nb::list inputs;
    inputs.extend(handles_);
    for (const Write& write : writes) inputs.append(to_tensorflow(write.value));
    execute(written_.assign_all, inputs,
            nb::make_tuple("executor_type", "SINGLE_THREADED_EXECUTOR"), 0);
  } else {
    for (const Write& write : writes) {
      execute(nb::str("AssignVariableOp"),
              list_of({nb::object(handles_[write.index]), to_tensorflow(write.value)}),
              nb::make_tuple("dtype", datatype_of(write.value.dtype())), 0);
    }
  }
}

void Loans::add(const Write& write) const {
  const int datatype = datatype_of(write.value.dtype());
  const nb::object difference =
      execute(nb::str("Sub"), list_of({to_tensorflow(write.value), to_tensorflow(write.start)}),
              nb::make_tuple("T", datatype), 1)[0];
  execute(nb::str("AssignAddVariableOp"), list_of({nb::object(handles_[write.index]), difference}),
          nb::make_tuple("dtype", datatype), 0);
}

}  // namespace headrace::python
