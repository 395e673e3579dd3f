#include "serve/status.h"

#include <array>
#include <new>

#include "base/error.h"

namespace headrace::serve {
namespace {

struct CodeFacts {
  std::string_view name;
  int http_status;
};

constexpr std::array<CodeFacts, kCodeCount> kCodes = {{
    {"OK", 200},
    {"CANCELLED", 499},
    {"UNKNOWN", 500},
    {"INVALID_ARGUMENT", 400},
    {"DEADLINE_EXCEEDED", 504},
    {"NOT_FOUND", 404},
    {"ALREADY_EXISTS", 409},
    {"PERMISSION_DENIED", 403},
    {"RESOURCE_EXHAUSTED", 429},
    {"FAILED_PRECONDITION", 400},
    {"ABORTED", 409},
    {"OUT_OF_RANGE", 400},
    {"UNIMPLEMENTED", 501},
    {"INTERNAL", 500},
    {"UNAVAILABLE", 503},
    {"DATA_LOSS", 500},
    {"UNAUTHENTICATED", 401},
}};

}  // namespace

std::string_view name_of(Code code) { return kCodes.at(static_cast<size_t>(code)).name; }
int http_status_of(Code code) { return kCodes.at(static_cast<size_t>(code)).http_status; }

Status current_status() {
  try {
    throw;
  } catch (const Error& error) {
    return {static_cast<Code>(error.code()), error.what()};
  } catch (const std::bad_alloc&) {
    return {Code::ResourceExhausted, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Code::Internal,
            fmt::format("{}. This is a bug in headrace; please report it", error.what())};
  }
}

void throw_status(const Status& status) {
  throw Error(static_cast<ErrorCode>(status.code), status.message);
}

}  // namespace headrace::serve
