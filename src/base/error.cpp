#include "base/error.h"

#include <fmt/format.h>

namespace headrace {

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

void throw_bug(const char* condition, const char* file, int line) {
  fail(ErrorCode::Internal,
       "{}:{}: `{}` does not hold. This is a bug in headrace; please report it", file, line,
       condition);
}

}  // namespace headrace

fmt::format_context::iterator fmt::formatter<headrace::DType>::format(
    headrace::DType dtype, fmt::format_context& context) const {
  return fmt::formatter<fmt::string_view>::format(headrace::name_of(dtype), context);
}
