// All that a client may send on a connection to either port. The first byte says how the rest is
// cut into reads. A session must give back the memory that its requests held.

#include <deque>

#include "serve/wire/grpc.h"
#include "serve/wire/http.h"
#include "target.h"

namespace headrace::serve {
namespace {

class Mailbox final : public Link {
 public:
  void post(std::function<void()> action) override { actions.push_back(std::move(action)); }
  bool is_local() const override { return true; }

  std::deque<std::function<void()>> actions;
};

/// Of every four requests, one is refused and one is never answered.
void echo(const ExchangePtr& exchange) {
  const size_t choice = exchange->body.size() % 4;
  if (choice == 1) exchange->answer({{Code::NotFound, exchange->body}});
  if (choice % 2 == 0) exchange->answer({.body = exchange->body});
}

template <class Open>
void drive(std::string_view bytes, size_t piece, const Open& open) {
  SessionContext context({.request_bytes = 1000, .streams = 4});
  const auto mailbox = std::make_shared<Mailbox>();
  SessionPtr session = open(context, mailbox);
  const auto settle = [&] {
    std::string output;
    do {
      for (; !mailbox->actions.empty(); mailbox->actions.pop_front()) mailbox->actions.front()();
      output.clear();
      session->take_output(output);
    } while (!output.empty() || !mailbox->actions.empty());
  };
  for (size_t start = 0; start < bytes.size() && !session->is_over(); start += piece) {
    session->receive(bytes.substr(start, piece));
    if (piece % 2 == 0) settle();
    if (piece % 3 == 0 && 2 * start > bytes.size()) session->drain();
  }
  for (int day = 0; day < 4; ++day) {
    session->tick(Clock::now() + day * std::chrono::hours(24));
    settle();
  }
  session.reset();
  HR_ASSERT(context.allowance == context.limits.held_bytes());
}

}  // namespace
}  // namespace headrace::serve

void headrace::fuzz(std::string_view bytes) {
  using namespace serve;
  if (bytes.empty()) return;
  const size_t piece = static_cast<uint8_t>(bytes[0]) + 1;
  bytes.remove_prefix(1);
  static const HttpService rest{
      [](const HttpRequest& /*request*/, const ExchangePtr& exchange) { echo(exchange); }};
  static const GrpcService grpc{{"/u", {echo, GrpcMethod::Kind::Unary}},
                                {"/c", {echo, GrpcMethod::Kind::Conversation}},
                                {"/w", {echo, GrpcMethod::Kind::Watch}}};
  drive(bytes, piece,
        [](auto& context, const auto& link) { return http_session(rest, context, link); });
  drive(bytes, piece,
        [](auto& context, const auto& link) { return grpc_session(grpc, context, link); });
}
