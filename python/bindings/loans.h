#pragma once

#include <memory>
#include <vector>

#include "headrace/variable.h"
#include "interpreter.h"
#include "raw_variable.h"

namespace headrace::python {

/// How a trace writes a variable. It says how to keep a write that another thread made meanwhile.
enum class Update : uint8_t {
  /// It only adds and subtracts, so its sum can be added to the other thread's value.
  Adds,
  /// It assigns a whole value, which replaces the other thread's as it would in TensorFlow.
  Assigns,
  /// The same in a branch or a loop, so an unchanged value may mean that it did not.
  MayAssign,
  /// The two can be merged only if they changed different elements.
  Other,
};

/// The variables that one trace writes.
struct Written {
  struct Item {
    /// The engine's side, which has a value only during a loan.
    Variable variable;
    Update update;
    /// Its place among the handles of a call.
    size_t position;
  };
  std::vector<Item> items;
  /// The attributes of the op that reads them all.
  nb::object read_attributes;
  /// None, or the name of a TensorFlow function that takes their handles and then their values.
  nb::object assign_all;
};

/// Lends TensorFlow's variables to the engine, to be written.
///
/// The engine gets TensorFlow's own buffers and updates them in place, under TensorFlow's own
/// locks. So to other threads a call is one op: they see all of it or none, and their writes wait
/// for it.
///
/// A loan cannot keep the locks while Python code runs, since that code may use the variables. It
/// has no locks at all where there is no RawVariable. The engine then leaves alone any buffer that
/// others may see, and `give_back` merges its writes with theirs. All methods need the GIL.
class Loans {
 public:
  Loans(const Written& written, const nb::list& handles);
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  /// Gives the engine the current values.
  void lend();
  /// Unlocks the variables while the engine waits between two stages.
  void pause();
  /// Locks them again. The engine keeps the right to write those that nobody has touched.
  void resume();
  /// Unlocks them until `give_back`, at the cost of a copy of each. The engine may be within a
  /// stage, with its mind made up to write in place.
  void detach();
  /// Gives TensorFlow what the engine has written, and ends the loan.
  void give_back();

  bool has_waiters() const;

 private:
  struct Loan {
    /// The owner of the buffer that the engine got. It writes there only if it alone holds that.
    std::weak_ptr<void> lent;
    /// A second hold on that owner, once others have seen the buffer.
    std::shared_ptr<void> pin;
    /// The value that the engine started from, if others have had a chance to write since.
    Tensor start;
    uint64_t version = 0;
  };
  /// A value for TensorFlow, or one whose difference from `start` is to be added.
  struct Write {
    size_t index;
    Tensor value;
    Tensor start;
  };

  void lock();
  void unlock();
  void end();
  std::vector<Tensor> read_all() const;
  void assign(const std::vector<Write>& writes) const;
  void add(const Write& write) const;

  const Written& written_;
  nb::list handles_;
  /// In the order of the items, and in that of locking. Both are empty if any variable has none.
  std::vector<RawVariable> raw_;
  std::vector<RawVariable> lock_order_;
  std::vector<Loan> loans_;
  bool is_locked_ = false;
  bool is_detached_ = false;
};

}  // namespace headrace::python
