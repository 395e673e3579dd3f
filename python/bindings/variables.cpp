#include "variables.h"

#include <algorithm>
#include <utility>

#include "tensorflow.h"

namespace headrace::python {
namespace {

/// Below this size, copying a variable is cheaper than the ops that avoid the copy.
constexpr size_t kLargeBytes = size_t{256} << 10U;
constexpr int kInt32 = 3;

/// Held while variables move between TensorFlow and the engine, and for all of a visit that writes.
std::timed_mutex gate;
/// Visits that run without the gate. The GIL guards it.
int readers = 0;
thread_local bool visiting = false;

std::unique_lock<std::timed_mutex> pass_gate() {
  std::unique_lock lock(gate, std::try_to_lock);
  while (!lock.owns_lock()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    without_gil([&] { return lock.try_lock_for(std::chrono::milliseconds(100)); });
  }
  return lock;
}

bool same_buffer(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() && a.raw() == b.raw() && a.dtype() == b.dtype() &&
         a.shape() == b.shape();
}

bool is_large(const Tensor& value) { return value.defined() && value.bytes() >= kLargeBytes; }

/// A Variable waits for the calls that use it, and those may be waiting for the GIL.
template <class Work>
auto engine_access(const Work& work) {
  return readers == 0 ? work() : without_gil(work);
}

void agree(Mirror& mirror, const Tensor& value) {
  engine_access([&] { mirror.variable.assign(value); });
  mirror.agreed = value;
  mirror.agreed_version = mirror.variable.version();
}

nb::list list_of(std::initializer_list<nb::handle> items) {
  nb::list result;
  for (const nb::handle item : items) result.append(item);
  return result;
}

/// After a sparse access TensorFlow copies a variable at every read, until it is told not to.
nb::object read_without_copy(nb::handle handle, int datatype) {
  const nb::list inputs = list_of({handle});
  execute(nb::str("DisableCopyOnRead"), inputs, nb::none(), 0);
  const nb::object values =
      execute(nb::str("ReadVariableOp"), inputs, nb::make_tuple("dtype", datatype), 1);
  return values[0];
}

}  // namespace

VariableSet::VariableSet(std::vector<VariableUse> uses, nb::object assign_all)
    : uses_(std::move(uses)),
      written_(std::ranges::count(uses_, true, &VariableUse::written)),
      assign_all_(std::move(assign_all)) {
  nb::list datatypes;
  for (const VariableUse& use : uses_) datatypes.append(use.datatype);
  read_attributes_ = nb::make_tuple("N", uses_.size(), "dtypes", datatypes);
}

bool Visit::in_progress() { return visiting; }

Visit::Visit(const VariableSet& set, nb::list handles, bool exclusive)
    : set_(set), handles_(std::move(handles)) {
  if (set_.empty()) return;
  lock_ = pass_gate();
  refresh();
  for (size_t i = 0; i < set_.uses_.size() && readers == 0; ++i) {
    const VariableUse& use = set_.uses_[i];
    if (use.written && is_large(use.mirror->agreed)) borrow_for_writing(i);
  }
  if (set_.written_ == 0 && !exclusive) {
    is_reader_ = true;
    ++readers;
    lock_.unlock();
  }
  visiting = true;
}

Visit::~Visit() {
  if (is_reader_) --readers;
  if (!set_.empty()) visiting = false;
}

void Visit::refresh() {
  const nb::object values =
      execute(nb::str("_ReadVariablesOp"), handles_, set_.read_attributes_, set_.uses_.size());
  for (size_t i = 0; i < set_.uses_.size(); ++i) {
    const VariableUse& use = set_.uses_[i];
    Mirror& mirror = *use.mirror;
    const Tensor value = from_tensorflow(values[i]);
    if (same_buffer(value, mirror.agreed) && mirror.variable.version() == mirror.agreed_version) {
      continue;
    }
    agree(mirror,
          is_large(value) ? from_tensorflow(read_without_copy(handles_[i], use.datatype)) : value);
  }
}

// A scatter of no rows makes TensorFlow copy the variable if, and only if, something else holds its
// buffer. Afterwards the buffer is the variable's alone, and the engine may update it in place.
void Visit::borrow_for_writing(size_t index) {
  const VariableUse& use = set_.uses_[index];
  Mirror& mirror = *use.mirror;
  const DType dtype = std::exchange(mirror.agreed, {}).dtype();
  mirror.variable.assign(Tensor::empty(dtype, {0}));
  const nb::object handle = handles_[index];
  const nb::list inputs = list_of({handle, to_tensorflow(Tensor::empty(DType::I32, {0})),
                                   to_tensorflow(Tensor::zeros(dtype, {}))});
  execute(nb::str("ResourceScatterUpdate"), inputs,
          nb::make_tuple("dtype", use.datatype, "Tindices", kInt32), 0);
  const nb::object value = read_without_copy(handle, use.datatype);
  mirror.variable.donate(from_tensorflow(value));
  borrowed_[index] = value;
}

void Visit::finish() {
  if (set_.written_ == 0) return;
  struct Write {
    size_t index;
    nb::object value;
    bool in_place;
  };
  std::vector<Write> writes;
  for (size_t i = 0; i < set_.uses_.size(); ++i) {
    Mirror& mirror = *set_.uses_[i].mirror;
    if (!set_.uses_[i].written || mirror.variable.version() == mirror.agreed_version) continue;
    const Tensor value = engine_access([&] { return mirror.variable.read(); });
    const auto loan = borrowed_.find(i);
    const bool in_place =
        loan != borrowed_.end() && same_buffer(value, from_tensorflow(loan->second));
    writes.push_back({i, in_place ? loan->second : to_tensorflow(value), in_place});
    if (in_place) {
      agree(mirror, value);  // Takes back the right to write.
    } else {
      mirror.agreed = value;
      mirror.agreed_version = mirror.variable.version();
    }
  }

  if (writes.size() == set_.written_ && !set_.assign_all_.is_none()) {
    nb::list inputs;
    for (const Write& write : writes) inputs.append(handles_[write.index]);
    for (const Write& write : writes) inputs.append(write.value);
    execute(set_.assign_all_, inputs, nb::make_tuple("executor_type", "SINGLE_THREADED_EXECUTOR"),
            0);
    return;
  }
  for (const Write& write : writes) {
    if (write.in_place) continue;
    execute(nb::str("AssignVariableOp"), list_of({handles_[write.index], write.value}),
            nb::make_tuple("dtype", set_.uses_[write.index].datatype), 0);
  }
}

}  // namespace headrace::python
