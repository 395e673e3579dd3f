#include "base/error.h"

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
