#pragma once

#include <fmt/core.h>

#include <string>

#include "headrace/dtype.h"
#include "headrace/error.h"

namespace headrace {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_bug(const char* condition, const char* file, int line);

/// Reports a mistake in a model or an input.
template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorCode::InvalidArgument, format, fmt::make_format_args(args...));
}
/// Throws InvalidArgument unless `condition` holds. The arguments are evaluated either way.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw_error(ErrorCode::InvalidArgument, format, fmt::make_format_args(args...));
}

}  // namespace headrace

/// States an invariant. A broken one throws an Internal error that asks for a bug report.
#define HR_ASSERT(condition) \
  ((condition) ? void() : ::headrace::throw_bug(#condition, __FILE__, __LINE__))

template <>
struct fmt::formatter<headrace::DType> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(headrace::DType dtype, fmt::format_context& context) const;
};
