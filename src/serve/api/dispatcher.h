#pragma once

// What the three interfaces share: the way of a request from its bytes to a model and back.

#include <atomic>
#include <functional>
#include <memory>

#include "serve/models/repository.h"
#include "serve/models/scheduler.h"

namespace headrace::serve {

/// A request that runs a model, and is counted in the metrics.
struct Call {
  ExchangePtr exchange;
  Route route;
  std::shared_ptr<Traffic> traffic;

  void answer(Reply reply) const;
};
using CallPtr = std::shared_ptr<Call>;

class Dispatcher {
 public:
  /// All three must outlive it.
  Dispatcher(const ServerOptions& options, Repository& models, Scheduler& scheduler)
      : options(options), models(models), scheduler(scheduler) {}

  /// Unpacks the body, and calls `read`, which must answer the call, pass it to `run`, or throw. A
  /// large body is read away from the network thread.
  void begin(const ExchangePtr& exchange, Route route, std::function<void(const CallPtr&)> read);
  /// The same for a later step, which is to make tensors of `bytes` from a smaller description.
  void expand(const CallPtr& call, int64_t bytes, std::function<void(const CallPtr&)> step);
  /// The version that is to answer. The call counts for that model from now on.
  VersionPtr version_for(Call& call, const ModelSpec& spec) const;
  /// Runs the signature, and then `finish`, which must answer the call or throw.
  void run(const CallPtr& call, Task task, EndpointPtr endpoint, Tensors inputs,
           std::function<void(const CallPtr&, const Tensors&)> finish);
  /// Counts the examples, and gives them as a tensor to `step`.
  void with_examples(const CallPtr& call, Examples examples,
                     std::function<void(const CallPtr&, const Tensor&)> step);

  /// Replaces a compressed body by its contents. Throws if those are past `limit`.
  static void unpack(Exchange& exchange, int64_t limit);
  bool is_ready() const { return !is_draining && models.is_ready(); }

  const ServerOptions& options;
  Repository& models;
  Scheduler& scheduler;
  /// The requests that named no known model.
  const std::shared_ptr<Traffic> strays = std::make_shared<Traffic>();
  std::atomic<bool> is_draining = false;

 private:
  void perform(const CallPtr& call, bool is_long, std::function<void(const CallPtr&)> step);
};

}  // namespace headrace::serve
