#pragma once

// Calls read which variables are constants, and run the plans that were made on that belief,
// without a lock. The rare thread that changes either first waits until no call is running.

#include <atomic>
#include <cstdint>

#include "base/workers.h"

namespace headrace::engine {

/// Lets in any number of calls, or else one thread that closes it. A `fork` does not wait for it,
/// and the child finds it open and empty, so whoever closes it makes its changes under a ForkDelay.
class CallGate {
 public:
  /// One call's stay inside. A thread that is inside already may enter again.
  class Pass {
   public:
    /// Waits while the gate is closed. Throws if the call is interrupted first.
    Pass(CallGate& gate, Workers& workers);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    friend CallGate;
    CallGate* gate_;
    /// The pass that this thread took before this one, at any gate.
    const Pass* outer_;
    uint32_t generation_ = 0;
  };

  /// Keeps new calls out, so that a stream of them cannot delay it for ever, and waits for those
  /// that are inside. The calling thread must not be one of them.
  class Closure {
   public:
    explicit Closure(CallGate& gate);
    Closure(const Closure&) = delete;
    Closure& operator=(const Closure&) = delete;
    ~Closure();

   private:
    CallGate* gate_;
  };

  bool has_this_thread() const;

 private:
  /// Adds `amount` to the word, unless the gate is closed and that is to be respected.
  bool try_add(uint64_t amount, bool even_if_closed);

  /// From the top: the fork generation for which the rest holds, one bit that says whether the gate
  /// is closed, and the number of passes.
  std::atomic<uint64_t> word_ = 0;
};

}  // namespace headrace::engine
