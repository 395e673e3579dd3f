#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::serve {

/// The status codes of gRPC and of TensorFlow. Those of ErrorCode are among them.
enum class Code : uint8_t {
  Ok,
  Cancelled,
  Unknown,
  InvalidArgument,
  DeadlineExceeded,
  NotFound,
  AlreadyExists,
  PermissionDenied,
  ResourceExhausted,
  FailedPrecondition,
  Aborted,
  OutOfRange,
  Unimplemented,
  Internal,
  Unavailable,
  DataLoss,
  Unauthenticated,
};
inline constexpr int kCodeCount = 17;

struct Status {
  Code code = Code::Ok;
  std::string message;

  bool ok() const { return code == Code::Ok; }
};

/// "NOT_FOUND", for instance.
std::string_view name_of(Code code);
int http_status_of(Code code);

/// Describes the exception that is being handled.
Status current_status();
/// Runs `step`, and describes whatever it throws.
template <class Step>
Status status_of(const Step& step) {
  try {
    step();
    return {};
  } catch (...) {
    return current_status();
  }
}
/// Throws an Error with that code and message.
[[noreturn]] void throw_status(const Status& status);

}  // namespace headrace::serve
