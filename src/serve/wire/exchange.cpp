#include "serve/wire/exchange.h"

#include <fmt/core.h>

namespace headrace::serve {

void Exchange::answer(Reply reply) {
  link_->post([self = shared_from_this(), reply = std::move(reply)]() mutable {
    if (!self->is_abandoned_) self->deliver_(reply);
  });
}

bool Exchange::hold(int64_t bytes) {
  if (allowance_->fetch_sub(bytes) < bytes) {
    *allowance_ += bytes;
    return false;
  }
  held_ += bytes;
  return true;
}

Status Exchange::reason_to_stop(Time now) const {
  if (now >= deadline) return deadline_passed();
  return is_abandoned_ ? Status{Code::Cancelled, "the client has gone"} : Status{};
}

Status too_large(std::string_view what, int64_t limit) {
  return {Code::ResourceExhausted,
          fmt::format("{} is larger than the limit of {} bytes, which --max_request_bytes sets",
                      what, limit)};
}

Status no_memory_for_requests() {
  return {Code::Unavailable, "the server holds too many large requests; try again later"};
}

Status malformed(const Status& damage) {
  return {Code::InvalidArgument, "the request is malformed: " + damage.message};
}

Status deadline_passed() {
  return {Code::DeadlineExceeded, "the request's deadline passed before it was answered"};
}

}  // namespace headrace::serve
