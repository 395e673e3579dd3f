#include "serve/api/dispatcher.h"

#include "serve/codecs/inflate.h"

namespace headrace::serve {
namespace {

// The network thread reads this much in about a tenth of a millisecond.
constexpr int64_t kQuickBytes = 16 << 10;

void hold(Exchange& exchange, int64_t bytes) {
  if (!exchange.hold(bytes)) throw_status(no_memory_for_requests());
}

}  // namespace

void Call::answer(Reply reply) const {
  traffic->count_request(route, reply.status.code, exchange->arrival, Clock::now());
  exchange->answer(std::move(reply));
}

void Dispatcher::perform(const CallPtr& call, bool is_long,
                         std::function<void(const CallPtr&)> step) {
  const auto attempt = [](const CallPtr& call, const auto& step) {
    Status status = status_of([&] { step(call); });
    // No model has run yet, so damaged bytes can only be the request's own.
    if (status.code == Code::DataLoss) status = malformed(status);
    if (!status.ok()) call->answer({std::move(status)});
  };
  if (!is_long || Scheduler::is_working()) return attempt(call, step);
  const bool is_taken = scheduler.defer([attempt, call, step = std::move(step)] {
    const Status reason = call->exchange->reason_to_stop(Clock::now());
    reason.ok() ? attempt(call, step) : call->answer({reason});
  });
  if (!is_taken) call->answer({{Code::Unavailable, "the server's queue is full; try again later"}});
}

void Dispatcher::begin(const ExchangePtr& exchange, Route route,
                       std::function<void(const CallPtr&)> read) {
  const auto call = std::make_shared<Call>(Call{exchange, route, strays});
  if (!exchange->is_compressed)
    return perform(call, std::ssize(exchange->body) > kQuickBytes, std::move(read));
  perform(call, true, [this, read = std::move(read)](const CallPtr& call) {
    unpack(*call->exchange, options.limits.request_bytes);
    read(call);
  });
}

void Dispatcher::expand(const CallPtr& call, int64_t bytes,
                        std::function<void(const CallPtr&)> step) {
  // The body has been read, and the tensors take its place.
  std::string& body = call->exchange->body;
  hold(*call->exchange, std::max<int64_t>(bytes - std::ssize(body), 0));
  body = std::string();
  body.shrink_to_fit();
  perform(call, bytes > 16 * kQuickBytes, std::move(step));
}

VersionPtr Dispatcher::version_for(Call& call, const ModelSpec& spec) const {
  if (std::shared_ptr<Traffic> traffic = models.traffic_of(spec.name))
    call.traffic = std::move(traffic);
  return models.find(spec);
}

void Dispatcher::run(const CallPtr& call, Task task, EndpointPtr endpoint, Tensors inputs,
                     std::function<void(const CallPtr&, const Tensors&)> finish) {
  auto done = [call, task, finish = std::move(finish)](const Status& status, const Tensors& outputs,
                                                       Duration time) {
    if (!status.ok()) return call->answer({status});
    call->traffic->count_run(task == Task::Predict    ? "Predict"
                             : task == Task::Classify ? "Classify"
                                                      : "Regress",
                             time);
    Status failure = status_of([&] { finish(call, outputs); });
    if (!failure.ok()) call->answer({std::move(failure)});
  };
  scheduler.submit({std::move(endpoint), std::move(inputs), call->exchange, std::move(done)});
}

void Dispatcher::with_examples(const CallPtr& call, Examples examples,
                               std::function<void(const CallPtr&, const Tensor&)> step) {
  const int64_t bytes = examples.claimed_bytes(options.limits.request_bytes);
  call->traffic->count_examples(std::ssize(examples.list));
  expand(call, bytes,
         [examples = std::move(examples), step = std::move(step)](const CallPtr& call) {
           step(call, examples.joined());
         });
}

void Dispatcher::unpack(Exchange& exchange, int64_t limit) {
  if (!exchange.is_compressed) return;
  int64_t size = 0;
  exchange.body = inflated(exchange.body, [&](int64_t more) {
    size += more;
    if (size > limit) throw_status(too_large("the unpacked request", limit));
    hold(exchange, more);
  });
}

}  // namespace headrace::serve
