#pragma once

// How errors and serialised messages leave the library.

#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "tensorflow/c/c_api.h"

struct TF_Status {
  TF_Code code = TF_OK;
  std::string message;
  std::map<std::string, std::string> payloads;
};

namespace headrace::c {

/// For the codes that ErrorCode does not name.
constexpr ErrorCode error_code(TF_Code code) { return static_cast<ErrorCode>(code); }

/// `status` may be null.
void set_status(TF_Status* status, TF_Code code, std::string_view message = {}) noexcept;
/// Sets the status from the exception that is being handled.
void report_exception(TF_Status* status) noexcept;

/// Runs the body of a C function, which no exception may leave. Gives `otherwise` if it throws.
template <class Body, class Result = std::invoke_result_t<Body>>
Result guarded(TF_Status* status, const Body& body, std::type_identity_t<Result> otherwise) {
  try {
    Result result = body();
    set_status(status, TF_OK);
    return result;
  } catch (...) {
    report_exception(status);
    return otherwise;
  }
}

template <class Body>
void guarded(TF_Status* status, const Body& body) {
  guarded(status, [&] { return body(), true; }, false);
}

/// Empty for a null buffer.
std::string_view bytes_of(const TF_Buffer* buffer);
inline std::string_view bytes_at(const void* data, size_t length) {
  return {static_cast<const char*>(data), length};
}
/// Throws unless the buffer is empty.
void fill(TF_Buffer* buffer, std::string_view bytes);
TF_Buffer* new_buffer(std::string_view bytes);

/// Runs a parser. Where headrace calls a damaged message DataLoss, TensorFlow's C API calls it
/// InvalidArgument.
template <class Parse>
auto parsed(std::string_view what, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DataLoss) throw;
    fail("the bytes are not a valid {}: {}", what, error.what());
  }
}

}  // namespace headrace::c
