#pragma once

// All that one load makes: the model's state, and an Instance for each signature that has been
// asked for. A pointer to any of those instances keeps the whole alive.

#include <map>
#include <memory>
#include <string>

#include "base/heap.h"
#include "engine/instance.h"

namespace headrace::engine {

class LoadedModel : public std::enable_shared_from_this<LoadedModel> {
 public:
  /// Restores the variables, runs the initialisers, and freezes what `blueprint` never writes.
  /// Gives the instance of that blueprint. `signatures` are all those that the model has.
  static std::shared_ptr<Instance> load(Blueprint blueprint, ModelSetup setup,
                                        SignatureList signatures = {});

  ModelState& state() { return state_; }
  const SignatureList& signatures() const { return signatures_; }
  /// Prepares the signature when it is first asked for. Thread-safe. If it throws, the model runs
  /// as before.
  std::shared_ptr<Instance> signature(const std::string& name);

 private:
  LoadedModel(const Blueprint& blueprint, const ModelSetup& setup, SignatureList signatures);

  Instance* find_prepared(const std::string& name);
  void allow_writes_of(const Instance& writer);

  MemoryReturner memory_returner_;  ///< Stays first, so that it is destroyed last.
  ModelState state_;
  SignatureList signatures_;
  /// The one that the load asked for. It need not be one of the signatures.
  std::unique_ptr<Instance> first_;
  ForkSafe<> mutex_;
  /// By signature. Guarded by `mutex_`, and only ever added to.
  std::map<std::string, std::unique_ptr<Instance>> others_;
};

}  // namespace headrace::engine
