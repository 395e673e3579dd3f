#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace headrace::kernels {

/// A regular expression over UTF-8 in RE2's syntax, as TensorFlow's ops take it. Any number of
/// threads may use one. A search that backtracks past a limit throws ResourceExhausted.
class Regex {
 public:
  /// With `whole`, a match must span all of the text.
  Regex(std::string_view pattern, bool whole);

  bool matches(std::string_view text) const;
  /// Replaces the first match or all of them. In `rewrite`, \0 to \9 stand for groups.
  std::string replace(std::string_view text, std::string_view rewrite, bool all) const;

 private:
  class Search;
  std::shared_ptr<void> code_;
};

}  // namespace headrace::kernels
