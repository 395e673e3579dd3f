// All of the module headrace_re2.so, the only user of RE2. regex.cpp says why it stands apart.

#include <re2/re2.h>

#include "kernels/text/regex.h"

namespace headrace::kernels {
namespace {

re2::StringPiece piece_of(std::string_view text) { return {text.data(), text.size()}; }

class Re2Regex final : public Regex {
 public:
  explicit Re2Regex(std::string_view pattern) : compiled_(piece_of(pattern), RE2::Quiet) {}

  std::string_view error() const override { return compiled_.error(); }

  bool matches(std::string_view text) const override {
    return RE2::FullMatch(piece_of(text), compiled_);
  }

  std::string replace(std::string_view text, std::string_view rewrite, bool all) const override {
    std::string result(text);
    if (all) {
      RE2::GlobalReplace(&result, compiled_, piece_of(rewrite));
    } else {
      RE2::Replace(&result, compiled_, piece_of(rewrite));
    }
    return result;
  }

 private:
  RE2 compiled_;
};

}  // namespace

[[gnu::visibility("default")]] Regex* headrace_new_regex(std::string_view pattern) {
  return std::make_unique<Re2Regex>(pattern).release();
}

}  // namespace headrace::kernels
