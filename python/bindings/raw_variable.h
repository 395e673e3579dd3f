#pragma once

#include <optional>

#include "interpreter.h"

namespace headrace::python {

/// The object behind the handle of a TensorFlow variable: its lock and its buffer.
///
/// No op of TensorFlow's holds a variable's lock on behalf of other code, and its wheels export no
/// function that does. So this class relies on where `tensorflow::Var` keeps its members, and is
/// used only after `probe` has found each of them on a variable made for the purpose.
///
/// The handle must outlive it. All but `lock`, `try_lock` and `has_waiters` need the lock.
class RawVariable {
 public:
  /// Tries the layout on `handle`, a new float32 variable with some elements, which nothing else
  /// uses. `library` is the file of TensorFlow's extension. It needs the GIL.
  static void probe(const char* library, nb::handle handle);

  /// No value if the probe failed, or if the handle names its variable and does not own it.
  static std::optional<RawVariable> of(nb::handle handle);

  /// TensorFlow's ops lock several variables in this order too.
  auto operator<=>(const RawVariable&) const = default;

  void lock() const;
  bool try_lock() const;
  void unlock() const;
  /// A hint, for the holder of the lock, that another thread wants it.
  bool has_waiters() const;

  /// Shares the buffer. TensorFlow counts the result and all its copies as one holder.
  Tensor read() const;
  /// Takes over the buffer of `value`, which TensorFlow will not write.
  void write(const Tensor& value) const;
  /// The number of TensorFlow's tensors that share the buffer, the variable included.
  int64_t holders() const;
  /// Moves the value to a new buffer, unless the variable alone holds and owns the present one.
  void unshare() const;

  /// After a sparse access, TensorFlow writes in place without asking who else holds the buffer.
  bool assumes_unshared() const;
  /// Ends that, as the op DisableCopyOnRead does.
  void allow_sharing() const;

 private:
  explicit RawVariable(std::byte* object) : object_(object) {}
  static bool fits(nb::handle handle);

  std::byte* object_;
};

}  // namespace headrace::python
