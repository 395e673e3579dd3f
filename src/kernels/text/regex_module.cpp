// All of the module headrace_re2.so, the only user of RE2. regex.cpp says why it stands apart.

#include <re2/re2.h>

#include <array>

#include "kernels/text/regex.h"

namespace headrace::kernels {
namespace {

re2::StringPiece piece_of(std::string_view text) { return {text.data(), text.size()}; }

/// Whether all of a pattern is its first group, as "(a|b)" is and "(a)|(b)" is not.
bool is_one_group(std::string_view pattern) {
  return pattern.starts_with('(') && !pattern.starts_with("(?") && pattern.ends_with(')') &&
         re2::RE2(piece_of(pattern.substr(1, pattern.size() - 2)), RE2::Quiet).ok();
}

class Re2Regex final : public Regex {
 public:
  explicit Re2Regex(std::string_view pattern)
      : compiled_(piece_of(pattern), RE2::Quiet), is_one_group_(is_one_group(pattern)) {}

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

  std::optional<Match> find(std::string_view text) const override {
    // RE2 finds a whole match with its automata, but needs a much slower engine for a group.
    std::array<re2::StringPiece, 2> parts;
    if (compiled_.NumberOfCapturingGroups() < 1 ||
        !compiled_.Match(piece_of(text), 0, text.size(), RE2::UNANCHORED, parts.data(),
                         is_one_group_ ? 1 : 2))
      return std::nullopt;
    const re2::StringPiece group = parts[parts[1].data() != nullptr ? 1 : 0];
    const size_t begin = group.data() - text.data();
    return Match{begin, begin + group.size(), parts[0].data() - text.data() + parts[0].size()};
  }

 private:
  RE2 compiled_;
  bool is_one_group_;
};

}  // namespace

[[gnu::visibility("default")]] Regex* headrace_new_regex(std::string_view pattern) {
  return std::make_unique<Re2Regex>(pattern).release();
}

}  // namespace headrace::kernels
