#pragma once

#include <stdexcept>
#include <string>

namespace headrace {

/// The kind of an error. The values are TensorFlow's status codes.
enum class ErrorCode {
  Cancelled = 1,
  InvalidArgument = 3,
  NotFound = 5,
  PermissionDenied = 7,
  ResourceExhausted = 8,
  FailedPrecondition = 9,
  OutOfRange = 11,
  Unimplemented = 12,
  Internal = 13,
  DataLoss = 15,
};

/// Every error that a model or an input can cause. `Internal` marks a bug in headrace.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace headrace
